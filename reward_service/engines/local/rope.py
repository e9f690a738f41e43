"""Rotary positions on rows that come from many prompts."""

import copy
import math
import sys
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

from reward_service.engines.local.operations import Rotate, rotate
from reward_service.engines.local.tuning import computes

# Both are set while a thread runs rows of the tree.
kernel: ContextVar[Rotate | None] = ContextVar("kernel", default=None)
long_rows: ContextVar[Tensor] = ContextVar("long_rows")


def long_after(config: Any) -> float:
    """LongRoPE gives every token of a prompt beyond this length other frequencies."""
    rope = getattr(config, "rope_parameters", None) or {}
    return float(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else math.inf


class LongRope(nn.Module):
    """The model's own module picks its frequencies by the highest position. Each copy here always picks the same."""

    def __init__(self, rotary: nn.Module, limit: int) -> None:
        super().__init__()
        self._short, self._long, self._limit = rotary, copy.deepcopy(rotary), limit

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[Tensor, ...]:
        short = self._short(x, position_ids.clamp(max=self._limit - 1))
        long = self._long(x, nn.functional.pad(position_ids, (0, 1), value=self._limit))
        return tuple(torch.where(long_rows.get()[:, None], b[:, :-1], a) for a, b in zip(short, long, strict=True))


@cache
def offer_kernel(module: str) -> None:
    """transformers applies RoPE in a function of the model's module. Outside the tree, that stays as it was."""
    own: Any = getattr(sys.modules[module], "apply_rotary_pos_emb", None)
    q, k, cos, sin = torch.linspace(-1, 1, 4 * 3 * 8).view(4, 1, 3, 8)
    sample = q[None], k[None], cos, sin
    if not computes(own, sample, _by(rotate, *sample)):
        return

    @wraps(own)
    def apply(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *rest: Any, **options: Any) -> Any:
        ours = kernel.get()
        if ours and not (rest or options) and cos.shape == (1, *q.shape[2:]) and cos.dtype == q.dtype == k.dtype:
            return _by(ours, q, k, cos, sin)
        return own(q, k, cos, sin, *rest, **options)

    sys.modules[module].apply_rotary_pos_emb = apply  # type: ignore[attr-defined]


def _by(ours: Rotate, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """q, k: [1, heads, rows, head size]; cos, sin: [1, rows, head size]."""
    return tuple(ours(x[0].transpose(0, 1), cos[0, :, None], sin[0, :, None]).transpose(0, 1)[None] for x in (q, k))
