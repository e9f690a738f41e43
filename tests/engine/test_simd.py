"""The AVX-512 kernels are off by no more than bfloat16's rounding, and stay inside their tensors."""

import copy
import ctypes
import mmap

import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from reward_service.engines.local import LocalEngine
from reward_service.engines.local.attention import Rule
from reward_service.engines.local.batch import deal, walk
from reward_service.engines.local.linear import packable
from reward_service.engines.local.operations import TORCH, has_simd, simd
from reward_service.engines.local.slots import Slots
from tests.engine.models import (
    GRANITE,
    VOCABULARY,
    engine_for,
    group,
    llama,
    random_trees,
    reference,
    resize,
    tiny_model,
)
from tests.processes import SMALL_MODEL

pytestmark = pytest.mark.skipif(not packable(torch.device("cpu"), torch.float32), reason="needs an x86 CPU")
NATIVE = has_simd(torch.device("cpu"), torch.bfloat16)
native = pytest.mark.skipif(not NATIVE, reason="needs AVX-512 bf16")
WIDE = {"hidden_size": 128, "intermediate_size": 192}


@pytest.fixture(autouse=True)
def _without_amx(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    if not NATIVE:
        from tests.engine.emulation import intrinsic

        monkeypatch.setattr("reward_service.engines.local.simd.vectors.intrinsic", intrinsic)
        monkeypatch.setattr("reward_service.engines.local.operations.has_simd", lambda *_: True)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(params=["before", "after"])
def _fenced(request, monkeypatch):
    """Each tensor's storage is moved next to a page that no kernel may touch. One that does ends the process."""
    from reward_service.engines.local.simd.jit import Kernel

    call, page = Kernel.__call__, mmap.PAGESIZE

    def fence(tensor):
        size = tensor.untyped_storage().nbytes()
        room = size + -size % page
        memory = mmap.mmap(-1, room + 2 * page)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        for offset in (0, page + room):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + offset), page, 0) == 0
        start = page if request.param == "before" else page + room - size
        storage = torch.frombuffer(memory, dtype=torch.uint8, count=size, offset=start).untyped_storage()
        storage.copy_(tensor.untyped_storage())
        return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def fenced_call(kernel, *arguments):
        moved = {id(each): (each, fence(each)) for each in arguments if torch.is_tensor(each)}
        call(kernel, *(moved[id(each)][1] if torch.is_tensor(each) else each for each in arguments))
        for original, fenced in moved.values():
            original.untyped_storage().copy_(fenced.untyped_storage())

    monkeypatch.setattr(Kernel, "__call__", fenced_call)


def noise(*shape):
    return torch.randn(shape).bfloat16()


def assert_rounded(actual, exact, atol=1e-4):
    torch.testing.assert_close(actual.float(), exact, rtol=2**-8 + 2e-4, atol=atol)


@pytest.mark.usefixtures("_fenced")
@pytest.mark.parametrize(("inner", "bias"), [(32, True), (576, False), (3 * 1376, True)])
@pytest.mark.parametrize("rows", [1, 6, 7, 1033])
def test_linear_layers(rows, inner, bias):
    a, b = (nn.Linear(inner, 128, bias, dtype=torch.bfloat16) for _ in range(2))
    x = noise(rows, inner) * 3
    x[0] *= 200  # where the gate's exponential overflows
    first, second = (copy.deepcopy(layer).double()(x.double()).float() for layer in (a, b))
    assert_rounded(simd().linear(a)(x), first, atol=1e-3)
    assert_rounded(simd().gated(a, b)(x), nn.functional.silu(first) * second, atol=1e-3)


@pytest.mark.usefixtures("_fenced")
@pytest.mark.parametrize("size", [32, 96, 128])
def test_the_norm_and_the_rotation(size):
    qkv, weight = noise(5, 8, size), noise(size)
    qkv[0] *= 1e-3  # where epsilon counts
    assert_rounded(simd().rms_norm(qkv[:, :3], weight, 1e-5), TORCH.rms_norm(qkv[:, :3].float(), weight.float(), 1e-5))

    cos, sin = noise(5, 1, size), noise(5, 1, size)
    assert_rounded(simd().rotate(qkv[:, :3], cos, sin), TORCH.rotate(qkv[:, :3].float(), cos.float(), sin.float()))


@pytest.mark.usefixtures("_fenced")
@pytest.mark.parametrize(("group", "size", "rows"), [(1, 32, 500), (3, 64, 7), (3, 64, 500), (7, 128, 50)])
@pytest.mark.parametrize("sharpness", [2, 100])
def test_each_row_attends_to_its_own_path_alone(group, size, rows, sharpness):
    """Against a softmax over each row's path. Slots are scattered, and those not in use hold NaN."""
    job = engine_for(llama()).start(next(random_trees(scale=5)), [0])
    branches = walk(job, Slots(4000, 0), np.random.default_rng(0).permutation(4000), 99)
    paths = [branch.path.slots[: position + 1] for branch in branches for position in branch.positions]
    pool = torch.full((2, 2, 4000, size), torch.nan).bfloat16()
    pool[:, :, [path[-1] for path in paths]] = noise(2, 2, len(paths), size)
    queries = (noise(len(paths), 3, group, size) * sharpness)[:, :2]
    exact = [
        (query.float() @ pool[0][:, path].float().mT * 0.11).softmax(-1) @ pool[1][:, path].float()
        for query, path in zip(queries, paths, strict=True)
    ]
    (blocks,) = deal([branches], 1, rows, np.inf, 0)
    assert_rounded(simd().attention(blocks, pool, Rule(0.11))(queries, pool), torch.stack(exact), atol=0.01)


def assert_as_close_as_transformers(engine, model, prompts, labels, depth=None):
    """Both run in bfloat16, and are compared with the same weights in float32."""
    exact = reference(copy.deepcopy(model).float(), prompts, labels, depth)
    ours, theirs = engine.label_logprobs(prompts, labels).logprobs, reference(model, prompts, labels, depth)
    assert np.abs(ours - exact).mean() < 1.1 * np.abs(theirs - exact).mean()


@pytest.mark.parametrize(
    ("kernels", "kind", "settings"),
    [
        ("simd", "llama", {"attention_bias": True, "mlp_bias": True}),
        ("simd", "qwen2", {"num_key_value_heads": 4}),
        ("simd", "qwen3", {"head_dim": 96}),
        ("simd", "granite", GRANITE),
        ("simd", "llama", {"intermediate_size": 80}),
        pytest.param("simd", "llama", {"head_dim": 48}, marks=native),
        pytest.param("simd", "mistral", {"sliding_window": 16}, marks=native),
        pytest.param("amx", "qwen3", {"head_dim": 32}, marks=native),
    ],
)
def test_whole_models(monkeypatch, kernels, kind, settings):
    resize(monkeypatch, lanes=2, batch=70, block=20, slots=200)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: kernels == "amx")
    model = tiny_model(kind, spread=0.08, **WIDE | settings).bfloat16()
    engine = engine_for(model)
    assert engine.forward.operations.name == kernels
    for prompts in random_trees():
        assert_as_close_as_transformers(engine, model, prompts, range(VOCABULARY))
    engine.set_depth(2)
    assert_as_close_as_transformers(engine, model, group(), range(VOCABULARY), depth=2)


@native
def test_a_real_model():
    engine = LocalEngine.load(SMALL_MODEL, "cpu", "bfloat16", None)
    assert engine.forward.operations.name == "simd"
    encode = AutoTokenizer.from_pretrained(SMALL_MODEL).encode
    head = tuple(encode("Some facts follow. " + " ".join(f"Week {n} had {n * n % 7} days of rain." for n in range(12))))
    prompts = [(head, tuple(encode(f" Week {n} had"))) for n in range(10)]
    model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.bfloat16)
    assert_as_close_as_transformers(engine, model, prompts, range(20, 2000))


@pytest.mark.usefixtures("_fenced")
@pytest.mark.parametrize("width", [64, 192, 11008])
def test_rounding_to_int8_matches_torchs_and_keeps_a_fault(width):
    x = torch.randn(5, width).bfloat16()
    x[0], x[1, 7], x[2, 3], x[3, -1] = 0, 500, torch.nan, torch.inf
    (integers, scales), (expected, expected_scales) = simd().quantise(x), TORCH.quantise(x.float())
    sound = [0, 1, 4]
    gaps = (integers[sound].int() - expected[sound].int()).abs()
    assert gaps.max() <= 1
    assert gaps.float().mean() < 0.01
    torch.testing.assert_close(scales[sound].float(), expected_scales[sound], rtol=0.005, atol=0)
    assert scales[2:4].isnan().all()
