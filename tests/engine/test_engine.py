"""Loading, limits and memory."""

import copy

import numpy as np
import pytest
import torch
from transformers import AutoModel, Qwen3Config

from benchmarks.gpu import measure
from reward_service.engines.base import EngineError
from reward_service.engines.local import LocalEngine
from reward_service.engines.local.attention import Window
from reward_service.engines.local.batch import deal, walk
from reward_service.engines.local.decoder import Decoder
from reward_service.engines.local.hardware import pick_dtype
from reward_service.engines.local.operations import TORCH
from reward_service.engines.local.slots import Slots
from tests.engine.models import LABELS, SIZES, VOCABULARY, engine_for, group, llama, reference, tiny_model


def test_a_saved_model_loads(tmp_path):
    llama().save_pretrained(tmp_path)
    result = LocalEngine.load(str(tmp_path), "cpu", "float32", None).label_logprobs(group(), LABELS)
    np.testing.assert_allclose(result.logprobs, reference(llama(), group()), atol=1e-4)


@pytest.mark.parametrize(
    ("device", "memory_gb", "cause"),
    [("tpu", None, "must be auto, cpu"), ("cuda:99", None, "no device 'cuda:99'"), ("cpu", 1e-5, "too small")],
)
def test_a_bad_setting_is_named(tmp_path, device, memory_gb, cause):
    llama().save_pretrained(tmp_path)
    with pytest.raises(EngineError, match=cause):
        LocalEngine.load(str(tmp_path), device, "auto", memory_gb)


def test_a_folder_without_a_whole_model_is_refused(tmp_path):
    with pytest.raises(EngineError, match="Cannot load"):
        LocalEngine.load(str(tmp_path), "cpu", "auto", None)
    AutoModel.from_config(llama().config).save_pretrained(tmp_path)
    with pytest.raises(EngineError, match="no weights for lm_head"):
        LocalEngine.load(str(tmp_path), "cpu", "auto", None)


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_takes_bfloat16_only_where_it_is_native(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert pick_dtype("auto", torch.device("cpu")) == dtype


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_tree_that_disagrees_with_the_model_never_serves(monkeypatch, caplog, dtype):
    model = copy.deepcopy(llama()).to(dtype)
    assert engine_for(model).forward.name == "tree"
    monkeypatch.setattr(Window, "visible", lambda self: torch.ones(self.rows, self.keys, dtype=torch.bool))
    assert engine_for(model).forward.name == "plain"
    assert "failed its check" in caplog.text


@pytest.mark.parametrize(
    ("prompts", "labels", "cause"),
    [
        ([((1, VOCABULARY),)], LABELS, "outside the model's vocabulary"),
        ([((1, 2),)], [-1], "outside the model's vocabulary"),
        ([((), ())], LABELS, "at least one token"),
        ([((1,) * 2049,)], LABELS, "2049 tokens exceeds the context of 2048"),
    ],
)
def test_a_bad_call_is_named(prompts, labels, cause):
    with pytest.raises(EngineError, match=cause):
        engine_for(llama()).label_logprobs(prompts, labels)


def test_a_small_cap_shortens_the_context_and_a_far_larger_job_still_fits():
    engine = engine_for(llama(), memory_gb=0.002)
    assert 256 <= engine.context_length < 2048
    assert sum(pool.nbytes for pool in engine.forward._decoder._pools) < 0.002 * 2**30
    prompts = group(size=5, length=(engine.context_length - 18) // 2, criteria=1)
    result = engine.label_logprobs(prompts, LABELS)
    assert result.computed_tokens.sum() > 5 * engine.forward.slots.capacity
    np.testing.assert_allclose(result.logprobs[::4], reference(llama(), prompts[::4]), atol=1e-4)


def test_the_gpus_forward_never_reads_a_value_back():
    """A meta tensor has no values, so anything that would make the host wait for a GPU raises."""
    job = engine_for(llama()).start(group(), LABELS)
    (blocks,) = deal([walk(job, Slots(999), np.arange(999))], 1, 64, 16, 0)
    with torch.inference_mode():
        decoder = Decoder(tiny_model("qwen3", head_dim=16).to("meta", torch.bfloat16), 999, TORCH)
        assert decoder(blocks, LABELS, lambda: None).shape == (len(job), 2)


def test_the_gpu_benchmark_runs_on_a_cpu(monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.matmul_peak", lambda *_: 1e12)
    report = measure(Qwen3Config(**SIZES | {"num_hidden_layers": 1}, head_dim=8), torch.device("cpu"), 8, 1)
    assert report["forward"] == "tree"
    assert report["same_verdicts"]
    assert report["swiss"]["computed_tokens"] < report["pairwise"]["computed_tokens"] / 3
