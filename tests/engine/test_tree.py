"""The tree gives the model's own answers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from reward_service.engines.local import LocalEngine, operations
from reward_service.engines.local.attention import Window
from reward_service.engines.local.int8 import Int8Linear
from reward_service.engines.local.tuning import Tuned
from tests.engine.models import (
    ARCHITECTURES,
    LABELS,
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


def assert_exact(engine, model, prompts, depth=None):
    result = engine.label_logprobs(prompts, LABELS)
    np.testing.assert_allclose(result.logprobs, reference(model, prompts, depth=depth), atol=1e-4, rtol=0)
    return result


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_matches_its_own_forward_and_shares_prefixes(name):
    forward, kind, settings = ARCHITECTURES[name]
    model, prompts = tiny_model(kind, **settings), group(criteria=3)
    engine = engine_for(model)
    assert engine.forward.name == forward
    assert assert_exact(engine, model, prompts).computed_tokens.sum() == 12 + 3 * 20 + 6 * (20 + 2 + 3 * 4)
    assert_exact(engine, model, next(random_trees()))
    if (engine.layers or 0) > 2:
        engine.set_depth(2)
        assert_exact(engine, model, prompts, depth=2)


def test_the_tuned_kernels_take_only_the_parts_that_they_match():
    def tuned(kind, **settings):
        model = tiny_model(kind, **settings)
        LocalEngine.build(lambda: model)
        return {name for name, part in model.model.layers[0].named_modules() if isinstance(part, Tuned)}

    assert {"mlp", "input_layernorm", "self_attn.q_proj"} <= tuned("smollm3")
    assert {"mlp", "input_layernorm"}.isdisjoint(gemma := tuned("gemma3_text"))
    assert "mlp.up_proj" in gemma


def test_a_quantised_checkpoint_keeps_the_tree(tmp_path):
    tiny_model(hidden_size=64, intermediate_size=128).save_pretrained(tmp_path / "whole")
    in_four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "whole", quantization_config=in_four_bits)
    model.save_pretrained(tmp_path / "quantised")
    engine = LocalEngine.load(str(tmp_path / "quantised"), "cpu", "float32", None)
    assert engine.forward.name == "tree"
    assert model.model.layers[0].mlp.up_proj.weight.dtype == torch.uint8
    # On some CPUs bitsandbytes multiplies in bfloat16.
    np.testing.assert_allclose(engine.label_logprobs(group(), LABELS).logprobs, reference(model, group()), atol=0.05)


@pytest.mark.parametrize(
    ("on_cpu", "sizes"),
    [
        (True, {"lanes": 1, "batch": 64, "block": 16, "answers": 2}),
        (True, {"lanes": 3, "batch": 17, "block": 5, "slots": 100}),
        (False, {"lanes": 1, "batch": 50, "block": 16, "solo": 8, "slots": 150}),
    ],
)
@pytest.mark.parametrize(("name", "depth"), [("llama", None), ("llama", 1), ("gemma 3", 2)])
def test_random_trees_match_however_they_are_cut(monkeypatch, on_cpu, sizes, name, depth):
    """With evictions. Not `on_cpu`, it is the code that CUDA runs."""
    resize(monkeypatch, **sizes)
    if not on_cpu:
        monkeypatch.setattr(operations, "packable", lambda *_: False)
        monkeypatch.setattr("reward_service.engines.local.linear.packable", lambda *_: False)
    _, kind, settings = ARCHITECTURES[name]
    engine = engine_for(model := tiny_model(kind, **settings))
    assert engine.forward.name == "tree"
    engine.set_depth(depth)
    for prompts in random_trees():
        assert_exact(engine, model, prompts, depth)


def test_the_upper_layers_skip_the_rollouts_and_each_lane_has_its_share_of_both(monkeypatch):
    resize(monkeypatch, lanes=2)
    model, rows = tiny_model(num_hidden_layers=4), [[] for _ in range(4)]
    engine = LocalEngine.build(lambda: model)
    engine.set_depth(2)
    for layer, seen in zip(model.model.layers, rows, strict=True):
        layer.mlp.register_forward_pre_hook(lambda _, given, seen=seen: seen.append(given[0].shape[1]))
    engine.label_logprobs(group(size=3, length=20, criteria=2), LABELS)
    deep = 12 + 6 * (2 + 2 * 4)
    assert [sum(seen) for seen in rows] == [deep + 9 * 20, deep, deep, 12]
    assert all(min(seen) > 0.7 * max(seen) for seen in rows[:3])


def test_int8_stays_near_the_floats_despite_outliers_and_never_clips(monkeypatch):
    monkeypatch.setattr("reward_service.engines.local.int8.PART", 4 * 256)
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(256, 64).requires_grad_(False), torch.randn(9, 256)
    x[:, 3] *= 50
    layer.weight[:, 3] /= 50
    x[0] = 0
    # Once mixed, these are at the end of the range in every channel.
    x[1], layer.weight[1] = (torch.arange(256) % 64 == 0).float().expand(2, -1)
    errors = (Int8Linear(layer)(x) - layer(x)).norm(dim=1) / layer(x).norm(dim=1)
    assert errors[0] == 0
    assert errors[1] < 0.02
    assert errors.max() < 0.15


@pytest.mark.parametrize("name", ["smollm3", "qwen3.5"])
def test_an_int8_engine_gives_nearly_the_models_answers(name):
    forward, kind, settings = ARCHITECTURES[name]
    model, labels = tiny_model(kind, spread=0.05, **settings), range(VOCABULARY)
    engine = engine_for(model, int8=True)
    assert engine.forward.name == forward
    exact = reference(model, group(), labels)
    error = (engine.label_logprobs(group(), labels).logprobs - exact).std() / exact.std()
    assert 1e-4 < error < 0.05


def test_a_shared_token_is_computed_once_and_a_later_call_reuses_the_first_rollouts():
    engine, prompts = engine_for(llama()), group(size=4, length=20, criteria=3)
    views = 4 * 3 * (20 + 2 + 3 * 4)
    assert assert_exact(engine, llama(), prompts).computed_tokens.sum() == 12 + 4 * 20 + views
    assert assert_exact(engine, llama(), prompts).computed_tokens.sum() == views


def test_scores_beyond_the_sigmoids_range_are_still_exact(monkeypatch):
    model = tiny_model("qwen2")
    for layer in model.model.layers:
        layer.self_attn.k_proj.bias.mul_(100)
    engine, attend, repeats = engine_for(model), Window.attend, []
    monkeypatch.setattr(Window, "attend", lambda *arguments: repeats.append(1) or attend(*arguments))
    assert engine.forward.name == "tree"
    assert_exact(engine, model, group())
    assert repeats


def test_logprobs_cover_the_whole_vocabulary():
    result = engine_for(llama()).label_logprobs(group(), range(VOCABULARY))
    np.testing.assert_allclose(np.exp(result.logprobs).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_bfloat16_does_not_round_the_log_odds(kind):
    model = tiny_model(kind, tie_word_embeddings=False)
    model.lm_head.weight[LABELS] += 8  # large logits with a small difference, as a confident judge has
    prompts = group(size=4)
    ours = engine_for(model.bfloat16()).label_logprobs(prompts, LABELS).logprobs
    steps = np.diff([reference(model, prompts), ours]) * 64
    rounded = np.isclose(steps, steps.round(), atol=0.01).mean(axis=(1, 2))
    assert rounded[0] > 0.5
    assert rounded[1] < 0.2


def test_a_real_model_matches_its_own_forward():
    engine = LocalEngine.load(SMALL_MODEL, "cpu", "float32", None)
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    texts = "Which is warmer? ", "A: a coat of wool. ", "B: a sheet of ice. ", "The answer is", "It is surely"
    head, a, b, *leaves = (tuple(tokenizer.encode(text)) for text in texts)
    assert engine.forward.name == "tree"
    model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    assert_exact(engine, model, [(head, *view, leaf) for view in ((a, b), (b, a)) for leaf in leaves])
