"""The arithmetic in a prefix tree, and the most that this machine can do in a second."""

import time
from itertools import chain, takewhile
from operator import eq

import numpy as np
import torch

from reward_service.engines.local.lanes import Lanes, lane_count
from reward_service.engines.local.linear import Linear
from reward_service.engines.local.operations import has_simd, simd


def tree_flops(config, prompts, depth=None):
    return sum(flops_by_stage(config, prompts, depth).values())


def flops_by_stage(config, prompts, depth=None):
    """Only what the answers need: no masked score, and in a token's last layer only its K/V or its answer."""
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    queries, kv = config.num_attention_heads * size, 2 * config.num_key_value_heads * size
    weights = config.hidden_size * (2 * queries + kv + 3 * config.intermediate_size)
    layers = config.num_hidden_layers
    depth = depth or layers
    tokens = whole = scores = 0  # `whole` counts a token once for each layer that it passes through
    previous = ()
    for prompt in sorted(prompts):
        flat = tuple(chain.from_iterable(prompt))
        new = np.arange(sum(takewhile(bool, map(eq, previous, flat))), len(flat))
        head, tail = len(prompt[0]), len(flat) - len(prompt[-1])
        deep = new[(new < head) | (new >= tail)]
        tokens += len(new)
        whole += (depth - 1) * len(new) + (layers - depth) * len(deep)
        scores += (depth - 1) * (new + 1).sum() + (layers - depth) * (deep + 1 - (deep >= tail) * (tail - head)).sum()
        previous = flat
    return {
        "linear": 2 * (whole * weights + config.hidden_size * kv * tokens + weights * len(prompts)),
        "attention": 4 * queries * int(scores),
        "head": 2 * config.hidden_size * config.vocab_size * len(prompts),
    }


@torch.inference_mode()
def matmul_peak(device, dtype, seconds=0.4):
    """FLOP/s: the best over shapes, over torch's, oneDNN's and our kernels, and over the ways to use the cores."""
    shapes = [(8192, 8192, 8192)] if device.type == "cuda" else [(512, 576, 1536), (512, 2048, 2048), (2048,) * 3]
    best = 0
    for lanes in {1, lane_count(device)}:
        team = Lanes(lanes)
        for rows, inner, columns in shapes:
            layer = torch.nn.Linear(inner, columns, bias=False, device=device, dtype=dtype)
            x = torch.randn(rows, inner, device=device, dtype=dtype)
            for product in (layer, Linear(layer), *([simd().linear(layer)] if has_simd(device, dtype) else [])):
                rates = team.run(_rate, [(product, x, seconds)] * lanes)
                best = max(best, 2 * rows * inner * columns * sum(rates))
    return best


def _rate(work, meet):
    product, x, seconds = work
    product(x)[0, 0].item()
    meet()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        product(x)[0, 0].item()  # reading a value waits for a GPU
        count += 1
    return count / elapsed
