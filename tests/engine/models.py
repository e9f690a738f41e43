"""Tiny random models, and prompts for them."""

import copy
import dataclasses
from functools import cache

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from reward_service.engines.local import LocalEngine
from reward_service.engines.local.tree import Sizes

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


def tiny_model(kind="llama", spread=0.2, **settings):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | settings), dtype=torch.float32)
    # A fresh model has zero biases, unit norms and flat attention, behind which a mistake would hide.
    for weight in model.requires_grad_(False).parameters():
        weight.add_(spread * torch.randn_like(weight))
    return model.eval()


@cache
def llama():
    return tiny_model()


def engine_for(model, memory_gb=None):
    return LocalEngine.build(lambda: copy.deepcopy(model), memory_gb)


def resize(monkeypatch, **sizes):
    within = Sizes.within
    monkeypatch.setattr(Sizes, "within", lambda *arguments: dataclasses.replace(within(*arguments), **sizes))


@torch.no_grad()
def reference(model, prompts, labels=LABELS):
    """By transformers alone, with none of the engine's code."""
    logits = [model(torch.tensor([sum(prompt, ())])).logits[0, -1] for prompt in prompts]
    return torch.stack(logits).float().log_softmax(-1)[:, labels].numpy()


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
