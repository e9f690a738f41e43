"""A batch of the local engine runs out of memory."""

import json

import pytest

from rcrl_client import Unavailable
from tests.faults.training import Training
from tests.processes import PYTHON, SMALL_MODEL, Service

TOLERANCE = 1e-4  # float32, in batches of other shapes


def save_random_judge(folder):
    """Returns a token that no usual prompt holds."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    [poison] = tokenizer.encode(" poison", add_special_tokens=False)
    return poison


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    poison, file = save_random_judge(folder / "judge"), folder / "shortage.json"

    def limit(rows=10**9):
        (folder / "draft").write_text(json.dumps({"rows": rows, "poison": poison}))
        (folder / "draft").replace(file)

    limit()
    service = Service(folder, model=folder / "judge", device="cpu", dtype="float32")
    service.command = [PYTHON, "-m", "tests.faults.short_of_memory", "serve"]
    service.environment["SHORTAGE"] = str(file)
    service.limit = limit
    with service:
        yield service


def test_a_smaller_batch_gives_the_same_rewards(short):
    with Training(short, "smaller") as training:
        short.limit(rows=20)
        training.advance(3)
        short.limit()
        training.finish(short, TOLERANCE)
        assert "ran out of memory" in short.log.read_text()
        assert training.failures == []


def test_no_memory_at_all_is_a_typed_error_until_there_is_some(short):
    with Training(short, "none") as training:
        short.limit(rows=0)
        training.meet("judge_unavailable")
        short.limit()
        training.finish(short, TOLERANCE)


def test_a_group_that_never_fits_does_not_fail_its_batch_mates(short):
    with Training(short, "mates") as training, short.client(patience=0) as client:
        for number in range(5):
            with pytest.raises(Unavailable, match="out of memory"):
                client.score_group(f"Write {number}.", ["a long " * 200 + "poison", "no"], 0)
        training.finish(short, TOLERANCE)
        assert training.failures == []
