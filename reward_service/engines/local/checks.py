"""What a faster way must pass on this machine before it may serve."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from reward_service.engines.base import EngineError, Prompt
from reward_service.engines.local.attention import ExplicitAttention
from reward_service.engines.local.batch import Block, Branch
from reward_service.engines.local.job import Path
from reward_service.engines.local.layers import Heads
from reward_service.engines.local.operations import Operations

# Kernels work in tiles of rows, and their faults are in the last tile. The simd kernel's tile has 48 queries.
TILE_EDGES = (1, 16, 32, 48, 64, 96, 128, 192, 256, 512, 1024)
PREFIX = 37


def probe_calls(vocabulary: int) -> tuple[list[list[Prompt]], list[int]]:
    """Calls that need each kind of sharing: none, a kept prefix, and a tree. And labels to ask for."""
    random = np.random.default_rng(0)
    head, a, b, c, d = map(tuple, random.integers(vocabulary, size=(5, 5)).tolist())
    calls: list[list[Prompt]] = [[(head, a, c)], [(head, a, d)], [(head, b, c), (head, b, d[:3]), (head, d, c)]]
    return calls, random.permutation(vocabulary)[:256].tolist()


def check_answers(actual: NDArray[np.float64], expected: NDArray[np.float64], exact: bool) -> None:
    """Rounding moves log-probs by a small part of their spread; a wrong mask or position moves them by much of it."""
    error = ((actual - expected).std(axis=1) / expected.std(axis=1)).max()
    if not error <= (1e-3 if exact else 0.2):
        raise EngineError(f"its log-probs differ from the model's own by {error:.1%} of their spread")


def check_attention(operations: Operations, heads: Heads, dtype: torch.dtype, device: torch.device, most: int) -> None:
    """Compare every row with the formula, in blocks of up to `most` rows that end around a tile's edge."""
    sizes = sorted({min(most, max(1, edge + off)) for edge in TILE_EDGES for off in (-1, 0, 1)})
    random = torch.Generator(device).manual_seed(0)
    kv_heads = heads.kv_heads if device.type == "cuda" else min(2, heads.kv_heads)  # a CPU takes them one by one
    pool, queries = (
        torch.randn(*shape, heads.size, generator=random, dtype=dtype, device=device)
        for shape in ((2, kv_heads, PREFIX + sizes[-1]), (sizes[-1], kv_heads, heads.group))
    )
    # Scores spread by 2, so that each row rests on a few keys. The window, if any, hides some.
    rule = replace(heads.rule, scale=2 * heads.size**-0.5, reach=heads.rule.reach and PREFIX, softcap=None)
    for rows in sizes:
        for branches in (1, 3):
            block = [_block(rows, branches)]
            actual = operations.attention(block, pool, rule)(queries[:rows], pool)
            expected = ExplicitAttention(block, pool, rule)(queries[:rows].float(), pool)
            error = float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
            if not error <= (1e-3 if dtype == torch.float32 else 0.1):
                raise EngineError(f"its attention is off by {error:.0%} in a block of {rows} rows")


def _block(rows: int, branches: int) -> Block:
    """Branches that leave one prefix."""
    parts = np.array_split(np.arange(PREFIX, PREFIX + rows), min(rows, branches))
    paths = [np.concatenate([np.arange(PREFIX), part]) for part in parts]
    return Block([Branch(Path(path, path), PREFIX, final=True) for path in paths])
