"""Loading, limits and memory."""

import copy

import numpy as np
import pytest
import torch
from transformers import AutoModel, DynamicCache, Qwen3Config

from benchmarks import gpu
from reward_service.engines.base import EngineError
from reward_service.engines.local import LocalEngine, attention
from reward_service.engines.local.attention import Rule, Window
from reward_service.engines.local.batch import deal, walk
from reward_service.engines.local.checks import check_attention
from reward_service.engines.local.decoder import Decoder
from reward_service.engines.local.forking import ForkingForward
from reward_service.engines.local.hardware import pick_dtype
from reward_service.engines.local.layers import Heads, take_over
from reward_service.engines.local.operations import TORCH
from reward_service.engines.local.slots import Slots
from tests.engine.models import (
    ARCHITECTURES,
    LABELS,
    SIZES,
    VOCABULARY,
    engine_for,
    group,
    llama,
    reference,
    resize,
    tiny_model,
)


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
    assert engine_for(model).forward.name == "forking"
    assert "tree forward failed its check" in caplog.text
    monkeypatch.setattr(ForkingForward, "_copy", lambda self, _: DynamicCache())
    assert engine_for(model).forward.name == "plain"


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
    assert sum(pool.nbytes for pool in engine.forward._decoder.pools) < 0.002 * 2**30
    prompts = group(size=5, length=(engine.context_length - 18) // 2, criteria=1)
    result = engine.label_logprobs(prompts, LABELS)
    assert result.computed_tokens.sum() > 5 * engine.forward.slots.capacity
    np.testing.assert_allclose(result.logprobs[::4], reference(llama(), prompts[::4]), atol=1e-4)


def test_the_gpus_forward_never_reads_a_value_back():
    """A meta tensor has no values, so anything that would make the host wait for a GPU raises."""
    engine = engine_for(llama())
    engine.set_depth(2)
    job = engine.start(group(), LABELS)
    (blocks,) = deal([walk(job, Slots(999, 0), np.arange(999), 99)], 1, 64, 16, 0)
    model = tiny_model("qwen3", head_dim=16).to("meta", torch.bfloat16)
    with torch.inference_mode():
        decoder = Decoder(model, take_over(model), 999, TORCH)
        decoder.depth = 2
        assert decoder(blocks, LABELS, lambda: None).shape == (len(job), 2)


def test_no_kernel_gets_keys_whose_heads_have_a_stride_of_zero(monkeypatch):
    """Before torch 2.14.1, CUDA's memory-efficient kernel then gives the last of 64n + 1 rows the mask of the first."""
    strides, attend = [], attention.scaled_dot_product_attention

    def watched(queries, keys, values, *rest, **options):
        strides.extend((keys.stride(1), values.stride(1)))
        return attend(queries, keys, values, *rest, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched)
    for kv_heads in (1, 2):
        check_attention(TORCH, Heads(kv_heads, 4, 8, Rule(1.0)), torch.float32, torch.device("cpu"), 70)
    assert min(strides) > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [65, 129, 513])
def test_a_kernel_that_is_wrong_in_one_row_of_one_block_size_is_caught(monkeypatch, dtype, rows):
    attend = attention.scaled_dot_product_attention

    def faulty(queries, keys, values, mask, **options):
        if type(mask) is torch.Tensor and len(mask) == rows:
            mask = torch.cat([mask[:-1], mask[:1]])
        return attend(queries, keys, values, mask, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", faulty)
    with pytest.raises(EngineError, match=f"a block of {rows} rows"):
        check_attention(TORCH, Heads(2, 2, 16, Rule(1.0)), dtype, torch.device("cpu"), 1024)


def test_kept_prefixes_stay_within_their_share_of_the_pool(monkeypatch):
    resize(monkeypatch, kept=100, batch=50)
    engine, highest = engine_for(llama()), 0
    for seed in range(12):
        job = engine.start(group(seed), LABELS)
        while not job.done:
            engine.step([job])
            highest = max(highest, job.path.slots.max())
    assert highest < 100 + 50 + job.longest


@pytest.mark.parametrize(
    ("name", "depth", "cause"), [("llama", 4, "model's 3 layers"), ("lfm2", 2, "only --depth full")]
)
def test_a_depth_that_the_model_lacks_is_named(name, depth, cause):
    _, kind, settings = ARCHITECTURES[name]
    with pytest.raises(EngineError, match=cause):
        engine_for(tiny_model(kind, **settings)).set_depth(depth)


def test_the_gpu_check_runs_on_a_cpu_and_can_fail(monkeypatch):
    monkeypatch.setattr(gpu, "matmul_peak", lambda *_: 1e12)
    monkeypatch.setattr(gpu, "ARCHITECTURES", {"llama": ARCHITECTURES["llama"]})
    monkeypatch.setattr(gpu, "VIEWS", {"swiss": gpu.VIEWS["swiss"]})
    cpu = torch.device("cpu")
    report = {
        "blocks": gpu.block_sizes(cpu, [1, 65]),
        "architectures": gpu.architectures(cpu),
        "speed": gpu.speed(Qwen3Config(**SIZES, head_dim=8), cpu, 8, 1),
    }
    assert gpu.faults(report) == []
    assert list(report["speed"]["runs"]) == ["swiss at depth full", "swiss at depth 2"]
    monkeypatch.setattr("reward_service.engines.local.job.SHALLOW", 0)
    assert "llama is off" in gpu.faults(report | {"architectures": gpu.architectures(cpu)})[0]
