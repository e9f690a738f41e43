"""Attention of blocks of rows over their paths in the K/V pool, by torch's own kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from reward_service.engines.local.batch import Block

# Not cuDNN, which compiles a plan for each new shape. MATH is for what the others refuse.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Rule:
    """How a layer turns queries and keys into weights."""

    scale: float
    reach: int | None = None  # a sliding window: a row sees this many positions, up to its own
    softcap: float | None = None


def upload(array: NDArray[np.integer], device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


class Window:
    """What one block reads from a pool [2, kv heads, slots, head size]. Built once a batch and used in each layer."""

    def __init__(self, block: Block, pool: Tensor, rule: Rule, multiple: int) -> None:
        slots, self._first, self._end, self._positions = upload(block.visibility(multiple, rule.reach), pool.device)
        self.rows, self.keys = block.rows, len(slots)
        self._block, self._rule, self._dtype = block, rule, pool.dtype
        self._chain = len(block.branches) == 1 and multiple == 1 and not rule.reach
        self._index = (torch.arange(2 * pool.shape[1], device=pool.device)[:, None] * pool.shape[2] + slots).flatten()

    def visible(self) -> Tensor:
        """[rows, keys]"""
        rows = torch.arange(self.rows, device=self._first.device)[:, None]
        on_path = torch.logical_and(rows >= self._first, rows < self._end)
        if not self._rule.reach:
            return on_path
        own = upload(self._block.positions, rows.device)[:, None]
        return torch.logical_and(on_path, self._positions > own - self._rule.reach)

    def gather(self, pool: Tensor) -> Tensor:
        """[2, kv heads, keys, head size]"""
        return pool.flatten(0, 2).index_select(0, self._index).view(2, -1, self.keys, pool.shape[-1])

    def attend(self, queries: Tensor, pool: Tensor) -> Tensor:
        """[rows, kv heads, group, head size], in and out."""
        # A group's heads share their keys along the batch, never along the heads. Given keys whose heads have a
        # stride of 0, the memory-efficient kernel before torch 2.14.1 masks row 64n of 64n + 1 as if it were row 0.
        keys, values = self.gather(pool)[:, None].expand(-1, queries.shape[2], -1, -1, -1)
        queries = queries.permute(2, 1, 0, 3)
        attended = scaled_dot_product_attention(queries, keys, values, self._mask, scale=self._rule.scale)
        return attended.permute(2, 1, 0, 3)

    def attend_explicitly(self, queries: Tensor, pool: Tensor, sinks: Tensor | None = None) -> Tensor:
        """The same by the formula, in float32. Only this way caps scores, or gives part of the weight to `sinks`."""
        rule, hidden, heads = self._rule, ~self.visible()[:, None], []
        for head, (keys, values) in enumerate(self.gather(pool).unbind(1)):
            scores = queries[:, head].float() @ keys.float().T * rule.scale  # [rows, group, keys]
            if rule.softcap:
                scores.div_(rule.softcap).tanh_().mul_(rule.softcap)
            scores.masked_fill_(hidden, -torch.inf)
            attended = scores.softmax(-1) @ values.float()
            if sinks is not None:
                attended *= torch.sigmoid(scores.logsumexp(-1) - sinks.view(queries.shape[1:3])[head])[..., None]
            heads.append(attended)
        return torch.stack(heads, 1).to(queries.dtype)

    @cached_property
    def _mask(self) -> Tensor:
        if self._chain:
            # FlashAttention takes this mask and no other.
            return causal_lower_right(self.rows, self.keys)
        return torch.where(self.visible(), 0, -torch.inf).to(self._dtype)


class FusedAttention:
    def __init__(self, blocks: Sequence[Block], pool: Tensor, rule: Rule) -> None:
        # CUDA's masked kernel copies a mask whose rows are not aligned.
        self._windows = [
            Window(block, pool, rule, 1 if len(block.branches) == 1 and not rule.reach else 16) for block in blocks
        ]
        self._rows = [block.rows for block in blocks]

    def __call__(self, queries: Tensor, pool: Tensor) -> Tensor:
        parts = zip(self._windows, queries.split(self._rows), strict=True)
        with sdpa_kernel(KERNELS):
            return torch.cat([window.attend(rows, pool) for window, rows in parts])


class ExplicitAttention(FusedAttention):
    def __call__(self, queries: Tensor, pool: Tensor, sinks: Tensor | None = None) -> Tensor:
        parts = zip(self._windows, queries.split(self._rows), strict=True)
        return torch.cat([window.attend_explicitly(rows, pool, sinks) for window, rows in parts])
