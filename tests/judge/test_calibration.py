"""`--depth auto` and `--dtype auto`: measured once, with a margin, and the same for whoever asks next."""

import json
import shutil

import numpy as np
import pytest
from transformers import AutoTokenizer

from reward_service.engines.local import LocalEngine
from reward_service.engines.weights import revision
from reward_service.errors import StartupError
from reward_service.judge import calibration, loading
from reward_service.judge.base import Build
from reward_service.judge.builds import Builds
from reward_service.judge.calibration import KINDS, Agreement, measure_depth, passes
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import CPU_MODEL, Host, open_judge
from reward_service.judge.shelf import RECORDED, FolderShelf, RecordedShelf, recall
from reward_service.judge.thresholds import find_thresholds
from reward_service.judge.token_judge import TokenJudge
from reward_service.store.opening import open_backend
from tests.engine.models import ARCHITECTURES, tiny_model

pytestmark = pytest.mark.anyio
READING = 4  # of the planted model's 9 layers


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def saved(folder, tokenizer, model):
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def planted(tmp_path_factory, tokenizer):
    """A model whose upper layers take nothing from attention, so that its edge is known."""
    model = tiny_model(vocab_size=len(tokenizer), num_hidden_layers=9, max_position_embeddings=600)
    model.model.layers[READING - 1].self_attn.o_proj.weight.mul_(10)
    for layer in model.model.layers[READING:]:
        layer.self_attn.o_proj.weight.zero_()
    return saved(tmp_path_factory.mktemp("planted"), tokenizer, model)


async def build_of(model, shelf=None, **options):
    async with open_judge(JudgeConfig(model=model, device="cpu", **options), Host(shelf)) as judge:
        return judge.build


def forbid_measuring(monkeypatch):
    monkeypatch.setattr(Builds, "announce", lambda _: pytest.fail("it measured again"))


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_the_depth_is_a_step_above_the_edge_and_is_measured_once(planted, home, monkeypatch, request, kind):
    store = request.getfixturevalue("redis_server").url if kind == "redis" else str(home.parent / "rcrl.db")
    async with open_backend(store) as backend:
        found = await build_of(planted, backend, dtype="float32")
        assert found == Build(revision(planted), READING + 1, int8=False)
        forbid_measuring(monkeypatch)
        assert await build_of(planted, dtype="float32") == found  # a command on the same machine
        shutil.rmtree(home)
        assert await build_of(planted, backend, dtype="float32") == found  # a replica on another
        assert await backend.keep_measurement("key", "1") == await backend.keep_measurement("key", "2") == "1"
        assert "" not in await backend.names()


@pytest.mark.parametrize(
    ("passing", "depth"),
    [
        (range(18, 36), 20),
        (range(20, 36), 22),
        (range(28, 36), 30),
        (range(36), 14),
        ([12, 14, 18, 20], 20),  # a pass below a failure is luck
        ([20, 24, 26], 26),
        ([34], None),
        ([], None),
    ],
)
async def test_a_depth_is_taken_only_if_the_one_below_passes_too(monkeypatch, passing, depth):
    class Model:
        async def limits(self):
            return 36, 4096

    async def passes(_, depth, int8):
        return depth in passing

    monkeypatch.setattr(calibration, "passes", passes)
    assert await measure_depth(Model()) == depth


@pytest.mark.parametrize("failing", KINDS)
async def test_every_kind_of_prompt_must_pass(monkeypatch, failing):
    async def agreement(builds, depth, int8, kind):
        return Agreement(0.15 if kind == failing else 0, 1)

    monkeypatch.setattr(calibration, "agreement", agreement)
    assert not await passes(None, 20, int8=False)


def test_the_scale_counts_as_well_as_the_error():
    exact = np.array([2.0, -1.0, 0.5, 3.0])
    assert Agreement.of(exact + 0.05, exact).passes
    assert not any(Agreement.of(other, exact).passes for other in (0.73 * exact, exact + 1, -exact, 0 * exact))
    assert not Agreement.of(0 * exact, 0 * exact).passes
    # Near ties may be off by more of their own size, but they may not fade.
    assert Agreement.of(exact + np.array([0.5, 1, 0, 0]), exact, least_size=9).passes
    assert not Agreement.of(0.73 * exact, exact, least_size=9).passes


@pytest.mark.parametrize(("slow", "passing", "int8"), [(True, True, True), (True, False, False), (False, True, False)])
async def test_auto_takes_int8_only_where_bfloat16_is_slow_and_it_passes(planted, monkeypatch, slow, passing, int8):
    async def passes(builds, depth, *, int8):
        assert (depth, int8) == (5, True)
        return passing

    monkeypatch.setattr("reward_service.engines.local.hardware.wants_int8", lambda _: slow)
    monkeypatch.setattr(loading, "passes", passes)
    assert (await build_of(planted, depth=5)).int8 is int8


async def test_options_that_are_given_are_not_measured(planted, monkeypatch):
    forbid_measuring(monkeypatch)
    assert await build_of(planted, depth="3", dtype="int8") == Build(revision(planted), 3, int8=True)
    for depth in ("full", 9):
        assert await build_of(planted, depth=depth, dtype="float32") == Build(revision(planted))


async def test_a_hybrid_runs_at_full_depth(tmp_path, tokenizer, monkeypatch):
    forbid_measuring(monkeypatch)
    _, kind, settings = ARCHITECTURES["lfm2"]
    model = saved(tmp_path / "model", tokenizer, tiny_model(kind, vocab_size=len(tokenizer), **settings))
    assert (await build_of(model, dtype="float32")).depth is None


@pytest.mark.parametrize("options", [{"depth": 9}, {"dtype": "int8"}])
async def test_other_engines_refuse_what_they_would_ignore(options):
    with pytest.raises(StartupError, match="need --engine local"):
        await build_of("model", engine="vllm", **options)


async def test_a_gpu_that_torch_cannot_use_is_refused_unless_the_cpu_is_asked_for(planted, monkeypatch):
    monkeypatch.setattr("rcrl_client.cuda.cuda_fault", lambda: "the driver is too old")
    with pytest.raises(StartupError, match="the driver is too old"):
        async with open_judge(JudgeConfig(model=planted)):
            pass
    assert (await build_of(planted, depth="full", dtype="float32")).revision


async def test_the_shipped_verdicts_answer_todays_prompts(monkeypatch):
    """After a change to a prompt or the pairs, run `python -m benchmarks.calibration --record`."""
    monkeypatch.setattr(LocalEngine, "load", lambda *_: pytest.fail("a verdict is not in the record"))
    judges = json.loads(RECORDED.read_bytes())["judges"]
    assert CPU_MODEL in judges
    for model, found in judges.items():
        tokenizer = AutoTokenizer.from_pretrained(model)
        builds = Builds(JudgeConfig(), model, tokenizer, found["revision"], [RecordedShelf()])
        assert await measure_depth(builds) == found["depth"]
        assert await passes(builds, found["depth"], int8=True) == found["int8"]
        served = TokenJudge(model, "local", tokenizer, engine=None)
        served.build = Build(found["revision"], found["depth"])
        assert await find_thresholds(served, builds.shelves)


async def test_a_cache_that_cannot_be_written_stops_nothing(home, caplog):
    async def measure():
        return [1.5]

    home.write_text("a file, where a folder should be")
    assert await recall([FolderShelf()], "key", measure) == [1.5]
    assert "Cannot keep a measurement" in caplog.text


@pytest.mark.parametrize("shard", ["1GB", "20KB"])
def test_the_revision_follows_the_weights_and_not_their_place(tmp_path, shard):
    model = tiny_model()
    model.save_pretrained(tmp_path / "a", max_shard_size=shard)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b" / "README.md").write_text("A new card.")
    assert revision(str(tmp_path / "a")) == revision(str(tmp_path / "b"))
    model.model.layers[1].mlp.up_proj.weight[3, 3] += 1
    model.save_pretrained(tmp_path / "b", max_shard_size=shard)
    assert revision(str(tmp_path / "a")) != revision(str(tmp_path / "b"))
