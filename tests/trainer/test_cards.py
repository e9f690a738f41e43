"""Where the policy and the judge go, and which cards are refused. The cards are pretended."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from transformers import Qwen3Config
from typer.testing import CliRunner

from benchmarks.gpu import QWEN3_4B
from rcrl_trainer import cards, grpo_config, training
from rcrl_trainer.cards import Card, place_judge, require_triton
from rcrl_trainer.cli import app
from rcrl_trainer.footprint import GIB
from rcrl_trainer.recipe import RecipeError, load_recipe, parse_overrides

# Roughly the GiB that torch sees of cards sold as 24, 40 and 48 GB, the last with error correction on.
GB_24, GB_40, GB_48 = 23.6, 39.4, 44.4


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    Qwen3Config(**QWEN3_4B).save_pretrained(folder)
    return folder


@pytest.fixture
def gpus(monkeypatch):
    def pretend(total, count=1, taken=0.5):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (int((total - taken) * GIB), int(total * GIB)))

    return pretend


@pytest.fixture
def start(qwen, tmp_path):
    """Checks `creative_writing` as a run does before it starts its service, and returns its GRPOConfig."""

    def checked(*assignments, own_service=True):
        fixed = [f"model={qwen}", f"judge.model={qwen}", "precision=bf16", "generation=transformers"]
        fixed += [f"trl.{grpo_config.CHECKPOINTING}=true"]
        recipe = load_recipe("creative_writing", parse_overrides([*fixed, *assignments]))
        config = grpo_config.grpo_config(recipe, tmp_path, ranks=1)
        card = Card(recipe, config)
        card.size_vllm()
        card.require_room(place_judge(recipe.judge) if own_service else None)
        return config

    return checked


def test_48_gb_holds_the_policy_its_vllm_and_the_judge_and_40_does_not(gpus, start):
    gpus(GB_48)
    start("generation=vllm")
    gpus(GB_40)
    with pytest.raises(RecipeError, match=r"38\.9 GiB free of 39\.4.* for generating with vLLM.*=transformers"):
        start("generation=vllm")
    start()


def test_a_small_card_is_refused_and_each_way_out_works(gpus, start, monkeypatch):
    gpus(GB_24)
    with pytest.raises(RecipeError, match=r"for training, 16\.5 for the judge.*memory_gb=\d.*--url.*--skip-memory"):
        start()
    start("judge.memory_gb=2")
    start("judge.device=cpu")
    start("judge.engine=vllm", "judge.engine_url=http://judge.invalid")
    start(own_service=False)
    with monkeypatch.context() as environment:
        environment.setenv("RCRL_MEMORY_GB", "2")
        start()
    gpus(GB_24, count=2)
    start()
    with pytest.raises(RecipeError, match="for the judge"):
        start("judge.device=cuda:0")


def test_a_card_that_a_running_judge_has_filled_is_refused(gpus, start):
    gpus(GB_48, taken=0.92 * GB_48)
    with pytest.raises(RecipeError, match=r"3\.6 GiB free.*what else holds this GPU"):
        start(own_service=False)


@pytest.mark.parametrize("change", ["group_size=64", "max_rollout_tokens=16000", "precision=fp32"])
def test_the_need_follows_the_recipe(gpus, start, change):
    gpus(18)
    start(own_service=False)
    with pytest.raises(RecipeError, match="for training"):
        start(change, own_service=False)


def test_a_policy_that_the_user_spreads_over_cards_is_not_held_to_one(gpus, start):
    gpus(8, count=2)
    config = start("trl.model_init_kwargs.device_map=auto")
    assert config.model_init_kwargs == {"dtype": "bfloat16", "device_map": "auto"}


def test_vllm_gets_the_same_memory_on_any_card_unless_the_user_sets_its_share(gpus, start):
    for total in GB_48, 79.2:
        gpus(total)
        assert start("generation=vllm").vllm_gpu_memory_utilization * total == pytest.approx(12, abs=0.1)
    assert start("generation=vllm", "trl.vllm_gpu_memory_utilization=0.5").vllm_gpu_memory_utilization == 0.5
    with pytest.raises(RecipeError, match=r"71\.3 for generating"):
        start("generation=vllm", "trl.vllm_gpu_memory_utilization=0.9")


@pytest.mark.parametrize(("count", "ranks", "device"), [(0, 1, None), (1, 1, None), (2, 1, 1), (4, 4, None), (8, 4, 4)])
def test_the_judge_takes_the_first_card_that_no_rank_trains_on(gpus, monkeypatch, count, ranks, device):
    gpus(GB_48, count)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert place_judge({}) == ({"device": f"cuda:{device}"} if device else {})
    monkeypatch.setenv("RCRL_DEVICE", "cpu")
    assert place_judge({}) == {}


def test_the_policy_stays_on_one_of_several_cards(recipe, tmp_path, monkeypatch):
    class WithTwoCards(grpo_config.GRPOConfig):
        def __post_init__(self):
            super().__post_init__()
            self._n_gpu = 2

    monkeypatch.setattr(grpo_config, "has_gpu", lambda: True)
    monkeypatch.setattr(grpo_config, "GRPOConfig", WithTwoCards)
    config = grpo_config.grpo_config(recipe("generation=transformers"), tmp_path, ranks=1)
    assert (config.n_gpu, config.model_init_kwargs["device_map"]) == (1, {"": 0})


def test_a_run_is_refused_before_its_judge_starts_unless_the_check_is_skipped(recipe_file, gpus, tmp_path, monkeypatch):
    def service(store, judge):
        raise OSError(f"started on {judge['device']}")

    gpus(1, count=2)
    monkeypatch.setattr(training, "_prepare_card", Card)
    monkeypatch.setattr(training, "local_service", service)
    command = ["run", str(recipe_file), "--output", str(tmp_path)]
    assert "GPU 0 has 0.5 GiB free" in str(CliRunner().invoke(app, command).exception)
    assert str(CliRunner().invoke(app, [*command, "--skip-memory-check"]).exception) == "started on cuda:1"


def test_a_gpu_that_torch_cannot_use_stops_the_run(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(grpo_config, "cuda_fault", lambda: "the driver is too old")
    with pytest.raises(RecipeError, match="the driver is too old"):
        training.train(recipe(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("error", [RuntimeError("Failed to find C compiler."), subprocess.CalledProcessError(1, "gcc")])
def test_a_missing_compiler_or_header_is_named(monkeypatch, error):
    def target():
        raise error

    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=target))
    monkeypatch.setattr(cards, "find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "triton.runtime", SimpleNamespace(driver=driver))
    with pytest.raises(RecipeError, match="gcc libc6-dev python3-dev"):
        require_triton()
