"""Tiny random models, and prompts for them."""

import copy
import dataclasses
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from reward_service.engines.local import LocalEngine
from reward_service.engines.local.layers import layers_of
from reward_service.engines.local.sizes import Sizes

VOCABULARY = 97
LABELS = [5, 11]
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
ROPE = {"rope_theta": 10_000.0, "factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 512}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1, 1, 2, 2], "long_factor": [2, 3, 4, 8]}
WINDOW = {"head_dim": 8, "sliding_window": 16}
MIXED = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
GRANITE = {"attention_multiplier": 0.2, "embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2.0}
DELTA = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
# The forward that each should take, its model type and its settings.
ARCHITECTURES = {
    "llama": ("tree", "llama", {}),
    "llama, biased": ("tree", "llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "llama 3": ("tree", "llama", {"num_key_value_heads": 4, "rope_parameters": ROPE | ORIGINAL | LLAMA3}),
    "llama, one layer": ("tree", "llama", {"num_hidden_layers": 1, "rope_parameters": ROPE | {"rope_type": "linear"}}),
    "llama, dynamic": ("tree", "llama", {"hidden_act": "gelu", "rope_parameters": ROPE | {"rope_type": "dynamic"}}),
    "qwen2": ("tree", "qwen2", {"num_key_value_heads": 1}),
    "qwen2, sliding": ("tree", "qwen2", {"use_sliding_window": True, "sliding_window": 32, "max_window_layers": 1}),
    "qwen3": ("tree", "qwen3", {"head_dim": 24}),
    "qwen3, yarn": ("tree", "qwen3", {"head_dim": 16, "rope_parameters": ROPE | ORIGINAL | {"rope_type": "yarn"}}),
    "qwen3-moe": ("tree", "qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "smollm3": ("tree", "smollm3", {"num_hidden_layers": 4}),
    "granite": ("tree", "granite", GRANITE),
    "mistral": ("tree", "mistral", WINDOW),
    "gemma 2": ("tree", "gemma2", WINDOW | {"attn_logit_softcapping": 1.0, "attn_implementation": "eager"}),
    "gemma 3": ("tree", "gemma3_text", WINDOW | MIXED),
    "phi-3": ("tree", "phi3", {"sliding_window": 16}),
    "phi-3, longrope": ("tree", "phi3", {"original_max_position_embeddings": 30, "rope_parameters": ROPE | LONGROPE}),
    "olmo": ("tree", "olmo", {"clip_qkv": 1.0}),
    "olmo 2": ("tree", "olmo2", {}),
    "olmo 3": ("tree", "olmo3", WINDOW | MIXED),
    "gpt-oss": ("tree", "gpt_oss", WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "gpt-2": ("tree", "gpt2", {}),
    "qwen3.5": ("forking", "qwen3_5_text", DELTA | {"head_dim": 16, "num_hidden_layers": 4}),
    "lfm2": ("forking", "lfm2", {"full_attn_idxs": [1]}),
}


def tiny_model(kind="llama", spread=0.2, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **copy.deepcopy(SIZES | settings))
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    # A fresh model has zero biases, unit norms and flat attention, behind which a mistake would hide.
    for weight in model.requires_grad_(False).parameters():
        weight.add_(spread * torch.randn_like(weight))
    return model.eval()


@cache
def llama():
    return tiny_model()


def engine_for(model, memory_gb=None, **options):
    return LocalEngine.build(lambda: copy.deepcopy(model), memory_gb, **options)


def resize(monkeypatch, **sizes):
    within = Sizes.within
    monkeypatch.setattr(Sizes, "within", lambda *arguments: dataclasses.replace(within(*arguments), **sizes))


@torch.no_grad()
def reference(model, prompts, labels=LABELS, depth=None):
    """By transformers alone, with none of the engine's code. From `depth` up, a mask hides the rollouts."""
    logits = []
    for prompt in prompts:
        tokens = torch.tensor([sum(prompt, ())], device=model.device)
        with ExitStack() as hooks:
            for layer in layers_of(model)[depth:] if depth else ():
                hide = partial(_hide_rollouts, prompt)
                attention = getattr(layer, "self_attn", None) or layer.attn
                hooks.enter_context(attention.register_forward_pre_hook(hide, with_kwargs=True))
            logits.append(model(tokens, use_cache=False, logits_to_keep=1).logits[0, -1])
    return torch.stack(logits).float().log_softmax(-1)[:, labels].cpu().numpy()


def _hide_rollouts(prompt, attention, arguments, options):
    count, like = sum(map(len, prompt)), next(attention.parameters())
    mask = options["attention_mask"]
    seen = torch.ones(1, 1, count, count, dtype=torch.bool, device=like.device).tril()
    if mask is not None:
        seen &= mask if mask.dtype == torch.bool else mask == 0
    tail = count - max(1, len(prompt[-1]))
    seen[..., tail:, len(prompt[0]) : tail] = False
    return arguments, options | {"attention_mask": torch.where(seen, 0, -torch.inf).to(like.dtype)}


def segment(random, length):
    return tuple(random.integers(1, VOCABULARY, length).tolist())


def group(seed=0, size=3, length=20, criteria=2):
    """Every view under every criterion. Segments that should not share a first token do not."""
    random = np.random.default_rng(seed)
    head = segment(random, 12)
    rollouts = [(1 + index, *segment(random, length - 1)) for index in range(size)]
    leaves = [(7, 7, 1 + index, *segment(random, 3)) for index in range(criteria)]
    return [(head, a, b, leaf) for a in rollouts for b in rollouts if a != b for leaf in leaves]


def random_trees(scale=1):
    """Four calls, with duplicates, prefixes and empty segments."""
    random = np.random.default_rng(1)
    parts = [segment(random, length) for length in (1, 2, 9 * scale, 16 * scale, 16 * scale)]
    parts += [(), parts[2][:4], parts[3][:5] + parts[2]]
    for _ in range(4):
        choices = [[random.integers(3), *random.integers(8, size=random.integers(5))] for _ in range(16)]
        prompts = [tuple(parts[index] for index in choice) for choice in choices]
        yield prompts + prompts[:2]
