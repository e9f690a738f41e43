"""How large a batch and the K/V pool may be, within a cap on memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reward_service.engines.base import EngineError
from reward_service.engines.local.lanes import lane_count
from reward_service.engines.local.layers import Heads
from reward_service.engines.local.operations import Operations

MIN_BATCH = 16
MIN_CONTEXT = 256
PREFIX_TOKENS = 8192  # the most that the pool holds for later calls
PREFIX_SHARE = 0.1  # and on a CPU, where a slot takes memory only once it is used, the most of the cap


class CapTooSmall(EngineError):
    pass


@dataclass(frozen=True)
class Sizes:
    """All but `lanes` and `answers` are in tokens."""

    lanes: int
    context: int
    slots: int
    kept: int
    batch: int
    answers: int  # in a batch, each of which has a logit for the whole vocabulary
    block: int
    solo: float

    @classmethod
    def within(
        cls, memory_gb: float | None, model: Any, heads: Sequence[Heads], operations: Operations, context: int
    ) -> "Sizes":
        """Split the cap between a batch's activations and the K/V pool. A small cap shortens the context."""
        lanes, on_gpu = lane_count(model.device), model.device.type == "cuda"
        on_cpu = operations.cpu_batch * lanes, 64 * lanes, operations.cpu_block, math.inf, 4
        # A GPU wants few, large calls.
        batch, answers, block, solo, default_gb = (8192, 256, 1024, 256, 8) if on_gpu else on_cpu
        config, item = model.config.get_text_config(), model.dtype.itemsize
        kv = [2 * layer.kv_heads * layer.size * item for layer in heads]
        width = max(config.hidden_size, *(layer.kv_heads * layer.group * layer.size for layer in heads))
        cap = (memory_gb or default_gb) * 2**30
        per_row = (2 * inner_width(config) + 10 * width) * item

        def per_batch() -> int:
            return int(max(batch * per_row, min(batch, answers) * config.vocab_size * 10))

        def per_slot() -> int:
            """Beside its K/V in each layer, a slot may be gathered for attention and be a column of the masks."""
            return int(sum(kv) + lanes * max(kv) + batch * item + 9 * min(block, batch))

        while batch > MIN_BATCH and per_batch() + batch * per_slot() > cap / 2:
            batch //= 2
        slots = min(int((cap - per_batch()) / per_slot()), context + batch + PREFIX_TOKENS)
        if slots - batch < min(context, MIN_CONTEXT):
            raise CapTooSmall(f"A memory cap of {memory_gb or default_gb} GB is too small for this model.")
        kept = slots if on_gpu else min(PREFIX_TOKENS, int(PREFIX_SHARE * cap / sum(kv)))
        return cls(lanes, min(context, slots - batch), slots, kept, batch, answers, block, solo)


def inner_width(config: Any) -> int:
    """That of a layer's feed-forward part, over all the experts that a token visits."""
    dense = int(np.max(getattr(config, "intermediate_size", None) or 4 * config.hidden_size))
    expert = getattr(config, "moe_intermediate_size", None) or dense
    return max(dense, (getattr(config, "num_experts_per_tok", None) or 0) * expert)
