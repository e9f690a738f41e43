"""A real service runs out of memory in a batch while clients score."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer

from rcrl_client import Unavailable
from tests.engine.models import tiny_model
from tests.processes import PYTHON, SMALL_MODEL, Service

ROLLOUTS = ["The fox slept in the snow. " * 6, "A ship came home at last. " * 5, "Nobody wrote back. " * 9]


def test_rewards_are_those_of_a_calm_run_or_a_typed_error(tmp_path):
    tokenizer, limit = AutoTokenizer.from_pretrained(SMALL_MODEL), tmp_path / "limit"
    tokenizer.save_pretrained(tmp_path / "model")
    tiny_model(vocab_size=len(tokenizer)).save_pretrained(tmp_path / "model")
    service = Service(tmp_path, model=tmp_path / "model", dtype="float32")
    service.command = [PYTHON, "-m", "tests.engine.cramped_service", "serve"]
    service.environment["CRAMPED"] = str(limit)
    with service, service.client(patience=0.01) as client, ThreadPoolExecutor(4) as pool:

        def rewards():
            results = pool.map(lambda number: client.score_group(f"Story {number}", ROLLOUTS, 150), range(4))
            return [reward for result in results for reward in result.rewards]

        assert "kernels" in service.log.read_text()
        calm = rewards()
        assert max(calm) - min(calm) > 0.005
        limit.write_text("40")
        assert rewards() == pytest.approx(calm, abs=1e-4)
        assert "smaller batch" in service.log.read_text()
        limit.write_text("0")
        with pytest.raises(Unavailable, match="out of memory"):
            client.score_group("Another story", ROLLOUTS, 150)
        limit.unlink()
        assert rewards() == pytest.approx(calm, abs=1e-4)
