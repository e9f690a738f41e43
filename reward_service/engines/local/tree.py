"""The prefix-tree forward: each shared token is computed once, a batch of rows at a time, in fixed memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np

from reward_service.engines.base import EngineError
from reward_service.engines.local.batch import Block, Branch, deal, walk
from reward_service.engines.local.decoder import HEAD_ROWS, Decoder
from reward_service.engines.local.job import Job
from reward_service.engines.local.lanes import Lanes, lane_count
from reward_service.engines.local.operations import choose
from reward_service.engines.local.slots import Slots

MIN_BATCH = 16
MIN_CONTEXT = 256
PREFIX_TOKENS = 8192  # the most that the pool holds for later calls, beyond one whole context
CALM_BATCHES = 32  # after this many without running out of memory, a shrunken batch doubles again


@dataclass(frozen=True)
class Sizes:
    """All but `lanes` are in tokens."""

    lanes: int
    context: int
    slots: int
    batch: int
    block: int
    solo: float

    @classmethod
    def within(cls, memory_gb: float | None, model: Any, context: int) -> "Sizes":
        """Split the cap between a batch's activations and the K/V pool. A small cap shortens the context."""
        lanes = lane_count(model.device)
        operations = choose(model)
        on_cpu = operations.cpu_batch * lanes, operations.cpu_block, math.inf, 4
        # A GPU wants few, large calls.
        batch, block, solo, default_gb = (8192, 1024, 256, 8) if model.device.type == "cuda" else on_cpu
        config, item = model.config, model.dtype.itemsize
        head_size = model.model.layers[0].self_attn.head_dim
        kv = 2 * config.num_key_value_heads * head_size * item
        width = max(config.hidden_size, config.num_attention_heads * head_size)
        cap = (memory_gb or default_gb) * 2**30 - lanes * HEAD_ROWS * config.vocab_size * 10
        per_row = (2 * config.intermediate_size + 10 * width) * item

        def per_slot() -> int:
            """Beside its K/V in each layer, a slot may be gathered for attention and be a column of the masks."""
            return int(kv * (config.num_hidden_layers + lanes) + batch * item + 9 * min(block, batch))

        while batch > MIN_BATCH and batch * (per_row + per_slot()) > cap / 2:
            batch //= 2
        slots = min(int((cap - batch * per_row) / per_slot()), context + batch + PREFIX_TOKENS)
        if slots - batch < min(context, MIN_CONTEXT):
            raise EngineError(f"A memory cap of {memory_gb or default_gb} GB is too small for this model.")
        return cls(lanes, min(context, slots - batch), slots, batch, block, solo)


class TreeForward:
    name = "tree"

    def __init__(self, model: Any, sizes: Sizes) -> None:
        self.context_length = sizes.context
        self.slots = Slots(sizes.slots)
        self.operations = choose(model)
        self._key_cost = _key_cost(model.model.layers[0]) / self.operations.attention_rate
        self._decoder = Decoder(model, sizes.slots, self.operations)
        self._lanes = Lanes(sizes.lanes)
        self._sizes = sizes
        self._batch = sizes.batch
        self._calm = 0
        self._walking: WeakSet[Job] = WeakSet()  # a job keeps its path through batches that it sits out

    def has_room(self, jobs: Sequence[Job]) -> bool:
        return sum(job.longest for job in jobs) + self._sizes.batch <= self._sizes.slots

    def shrink(self) -> bool:
        if self._batch <= MIN_BATCH:
            return False
        self._batch //= 2
        self._calm = 0
        return True

    def step(self, jobs: Sequence[Job], pulse: Callable[[], None]) -> None:
        self._walking.update(jobs)
        free = self.slots.free(self._batch, [job.path for job in self._walking if not job.done])
        work: dict[Job, list[Branch]] = {}
        for job in jobs:
            if branches := walk(job, self.slots, free):
                work[job] = branches
                free = free[sum(map(len, branches)) :]
        labels = sorted({label for job in work for label in job.labels})

        def forward(blocks: list[Block], meet: Callable[[], object]) -> Any:
            def each_layer() -> None:
                pulse()
                meet()

            return self._decoder(blocks, labels, each_layer).cpu().numpy()

        shares = deal(list(work.values()), self._lanes.count, self._sizes.block, self._sizes.solo, self._key_cost)
        answers = iter(np.concatenate(self._lanes.run(forward, shares)))

        for job, branches in work.items():
            columns = [labels.index(label) for label in job.labels]
            for branch in branches:
                job.spend(len(branch))
                job.path = branch.path
                # A finite answer has read all the K/V on its path, so they are fit for other calls.
                if branch.final and job.answer(next(answers)[columns]):
                    self.slots.keep(branch.path.first(job.stem_length(job.answered - 1)))
        self._calm += 1
        if self._calm % CALM_BATCHES == 0:
            self._batch = min(2 * self._batch, self._sizes.batch)


def _key_cost(layer: Any) -> float:
    """Attention spends 4 FLOPs on each key and query channel, and a linear layer 2 on each weight."""
    return float(4 * layer.self_attn.q_proj.out_features / (2 * sum(part.numel() for part in layer.parameters())))
