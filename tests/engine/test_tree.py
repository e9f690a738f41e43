"""The tree gives the model's own answers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from reward_service.engines.local import LocalEngine, operations
from reward_service.engines.local.attention import Window
from tests.engine.models import (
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

ROPE = {"rope_theta": 10_000.0, "factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 512}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def assert_exact(engine, model, prompts):
    result = engine.label_logprobs(prompts, LABELS)
    np.testing.assert_allclose(result.logprobs, reference(model, prompts), atol=1e-4, rtol=0)
    return result


@pytest.mark.parametrize(
    ("forward", "kind", "settings"),
    [
        ("tree", "llama", {}),
        ("tree", "llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("tree", "llama", {"num_key_value_heads": 4, "rope_parameters": ROPE | ORIGINAL | LLAMA3}),
        ("tree", "llama", {"num_hidden_layers": 1, "rope_parameters": ROPE | {"rope_type": "linear"}}),
        ("tree", "qwen2", {}),
        ("tree", "qwen3", {"head_dim": 24}),
        ("tree", "qwen3", {"head_dim": 16, "rope_parameters": ROPE | ORIGINAL | {"rope_type": "yarn"}}),
        ("plain", "llama", {"rope_parameters": ROPE | {"rope_type": "dynamic"}}),
        ("plain", "llama", {"hidden_act": "gelu"}),
        ("plain", "qwen2", {"use_sliding_window": True, "sliding_window": 32, "max_window_layers": 1}),
        ("plain", "gemma2", {"head_dim": 8, "final_logit_softcapping": 1.0}),
        ("plain", "gpt2", {}),
    ],
)
def test_every_architecture_matches_its_own_forward(forward, kind, settings):
    model = tiny_model(kind, **settings)
    engine = engine_for(model)
    assert engine.forward.name == forward
    assert_exact(engine, model, group())


@pytest.mark.parametrize(
    ("on_cpu", "sizes"),
    [
        (True, {"lanes": 1, "batch": 64, "block": 16}),
        (True, {"lanes": 3, "batch": 17, "block": 5, "slots": 100}),
        (False, {"lanes": 1, "batch": 50, "block": 16, "solo": 8, "slots": 150}),
    ],
)
def test_random_trees_match_however_they_are_cut(monkeypatch, on_cpu, sizes):
    """With evictions. Not `on_cpu`, it is the code that CUDA runs."""
    resize(monkeypatch, **sizes)
    if not on_cpu:
        monkeypatch.setattr(operations, "packable", lambda _: False)
        monkeypatch.setattr("reward_service.engines.local.linear.packable", lambda _: False)
    engine = engine_for(llama())
    assert engine.forward.name == "tree"
    for prompts in random_trees():
        assert_exact(engine, llama(), prompts)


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
