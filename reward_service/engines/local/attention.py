"""Attention of a block of rows over its paths in the K/V pool, by torch's fused kernels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from reward_service.engines.local.batch import Block
from reward_service.engines.local.job import Ints


def upload(array: Ints, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


class BlockAttention:
    """Built once for a batch and called in each layer."""

    def __init__(self, block: Block, like: Tensor) -> None:
        keys, positions = block.visibility()
        branch_of_row = np.repeat(np.arange(len(block.branches)), [len(branch) for branch in block.branches])
        position_of_row = np.concatenate([branch.positions for branch in block.branches])
        self.rows = block.rows
        self._keys = upload(keys, like.device)
        hidden = (
            upload(positions, like.device)[upload(branch_of_row, like.device)]
            > upload(position_of_row, like.device)[:, None]
        )
        self._mask = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

    def __call__(self, queries: Tensor, pool: Tensor, out: Tensor) -> None:
        """queries, out: [rows, kv heads, group, head size]; pool: [slots, 2, kv heads, head size]."""
        group = queries.shape[2]
        keys, values = pool.index_select(0, self._keys).permute(1, 2, 0, 3)[:, :, None].expand(-1, -1, group, -1, -1)
        mixed = scaled_dot_product_attention(queries.permute(1, 2, 0, 3), keys, values, self._mask)
        out.copy_(mixed.permute(2, 0, 1, 3))
