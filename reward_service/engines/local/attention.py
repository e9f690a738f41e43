"""Attention of blocks of rows over their paths in the K/V pool, by torch's fused kernels."""

from collections.abc import Sequence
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


def upload(array: NDArray[np.integer], device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


class Window:
    """What one block reads from a pool [2, kv heads, slots, head size]. Built once a batch and used in each layer."""

    def __init__(self, block: Block, pool: Tensor, multiple: int) -> None:
        slots, self._first, self._end = upload(block.visibility(multiple), pool.device)
        self.rows, self.keys = block.rows, len(slots)
        self._chain = len(block.branches[0].path) == self.keys and len(block.branches) == 1
        self._dtype = pool.dtype
        self._index = (torch.arange(2 * pool.shape[1], device=pool.device)[:, None] * pool.shape[2] + slots).flatten()

    def visible(self) -> Tensor:
        """[rows, keys]"""
        rows = torch.arange(self.rows, device=self._first.device)[:, None]
        return torch.logical_and(rows >= self._first, rows < self._end)

    def gather(self, pool: Tensor) -> Tensor:
        """[2, kv heads, keys, head size]"""
        return pool.flatten(0, 2).index_select(0, self._index).view(2, -1, self.keys, pool.shape[-1])

    def attend(self, queries: Tensor, pool: Tensor) -> Tensor:
        """[rows, kv heads, group, head size], in and out."""
        keys, values = self.gather(pool)[:, :, None].expand(-1, -1, queries.shape[2], -1, -1)
        return scaled_dot_product_attention(queries.permute(1, 2, 0, 3), keys, values, self.mask).permute(2, 0, 1, 3)

    @cached_property
    def mask(self) -> Tensor:
        if self._chain:
            # FlashAttention takes this mask and no other.
            return causal_lower_right(self.rows, self.keys)
        return torch.where(self.visible(), 0, -torch.inf).to(self._dtype)


class FusedAttention:
    def __init__(self, blocks: Sequence[Block], pool: Tensor) -> None:
        # CUDA's masked kernel copies a mask whose rows are not aligned.
        self._windows = [Window(block, pool, 1 if len(block.branches) == 1 else 16) for block in blocks]

    def __call__(self, queries: Tensor, pool: Tensor) -> Tensor:
        parts = queries.split([window.rows for window in self._windows])
        with sdpa_kernel(KERNELS):
            return torch.cat([window.attend(rows, pool) for window, rows in zip(self._windows, parts, strict=True)])
