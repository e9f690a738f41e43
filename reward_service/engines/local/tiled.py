"""Attention on a CPU as two oneDNN matrix products a head, with the softmax's exponential inside the first.

oneDNN can apply a sigmoid to a product while it is still in float32, and sigmoid(x) = exp(x) / (1 + exp(x)) rounds to
exp(x) once x is low enough. Softmax ignores a shift, so the scores are shifted down into that range. Each row's total
then shows whether they got there, and a block where they did not is computed again by torch's own kernel.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from reward_service.engines.local.attention import Rule, Window
from reward_service.engines.local.batch import Block

SHIFT = -48.0
LOWEST_TOTAL = math.exp(-68)  # floats end near exp(-87), and what is lost below that must not count
KEY_MULTIPLE = 32  # oneDNN compiles a kernel for each new shape


class Tile:
    def __init__(self, block: Block, pool: Tensor, rule: Rule) -> None:
        self.window = Window(block, pool, rule, KEY_MULTIPLE)
        visible = self.window.visible()
        # Every row sees this many of the first keys.
        self._open = int(visible.all(0).cumprod(0).sum()) // KEY_MULTIPLE * KEY_MULTIPLE
        self._mask = visible[:, None, self._open :].to(pool.dtype)
        self._shift = pool.new_full((self.window.keys,), SHIFT)

    def attend(self, queries: Tensor, pool: Tensor, sums: Tensor, totals: Tensor) -> None:
        """queries, sums: [kv heads, rows x group, head size]; totals: [kv heads, rows x group]."""
        window = self.window
        for query, keys, values, weighted, total in zip(queries, *window.gather(pool), sums, totals, strict=True):
            weights = torch.ops.mkldnn._linear_pointwise.default(query, keys, self._shift, "sigmoid", [], "")
            weights.view(window.rows, -1, window.keys)[..., self._open :].mul_(self._mask)
            torch.sum(weights, 1, out=total)
            torch.mm(weights, values, out=weighted)


class TiledAttention:
    def __init__(self, blocks: Sequence[Block], pool: Tensor, rule: Rule) -> None:
        self._scale = rule.scale
        self._tiles = [Tile(block, pool, rule) for block in blocks]
        self._spans = [slice(*ends) for ends in pairwise(accumulate((block.rows for block in blocks), initial=0))]

    def __call__(self, queries: Tensor, pool: Tensor) -> Tensor:
        """[rows, kv heads, group, head size], in and out."""
        rows, kv_heads, group, size = queries.shape
        scaled = queries.new_empty(kv_heads, rows, group, size)
        torch.mul(queries.transpose(0, 1), self._scale, out=scaled)
        sums, totals = torch.empty_like(scaled), scaled.new_empty(kv_heads, rows, group)
        for tile, span in zip(self._tiles, self._spans, strict=True):
            tile.attend(scaled[:, span].flatten(1, 2), pool, sums[:, span].flatten(1, 2), totals[:, span].flatten(1))
        attended = queries.new_empty(queries.shape)
        torch.div(sums, totals[..., None], out=attended.transpose(0, 1))
        exact = ((totals > LOWEST_TOTAL) & (totals < torch.finfo(totals.dtype).eps / 2)).numpy()
        for tile, span in zip(self._tiles, self._spans, strict=True):
            if not exact[:, span].all():
                attended[span] = tile.window.attend(queries[span], pool)
        return attended
