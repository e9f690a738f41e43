"""The prefix-tree forward: each shared token is computed once, a batch of rows at a time, in fixed memory."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from reward_service.engines.local.batch import Block, Branch, deal, walk
from reward_service.engines.local.checks import check_attention
from reward_service.engines.local.decoder import Decoder
from reward_service.engines.local.job import Job, Marking
from reward_service.engines.local.lanes import Lanes
from reward_service.engines.local.layers import Heads, take_over
from reward_service.engines.local.operations import Operations
from reward_service.engines.local.rope import long_after
from reward_service.engines.local.sizes import MIN_BATCH, Sizes, inner_width
from reward_service.engines.local.slots import Slots

CALM_BATCHES = 32  # after this many without running out of memory, a shrunken batch doubles again


class TreeForward:
    name = "tree"

    def __init__(self, model: Any, operations: Operations, memory_gb: float | None, context_length: int) -> None:
        heads, config = take_over(model), model.config.get_text_config()
        sizes = Sizes.within(memory_gb, model, heads, operations, context_length)
        for shape in set(heads):
            check_attention(operations, shape, model.dtype, model.device, sizes.block)
        self.context_length = sizes.context
        self.layers = len(heads)
        self.marking = Marking(long_after=long_after(config))
        self.slots = Slots(sizes.slots, sizes.kept)
        self.operations = operations
        self._key_cost = _key_cost(config, heads[0]) / operations.attention_rate
        self._decoder = Decoder(model, heads, sizes.slots, operations)
        self._lanes = Lanes(sizes.lanes)
        self._sizes = sizes
        self._batch = sizes.batch
        self._calm = 0
        self._walking: WeakSet[Job] = WeakSet()  # a job keeps its path through batches that it sits out

    def set_depth(self, depth: int) -> None:
        self._decoder.depth = depth
        self.marking = Marking(depth < self.layers, self.marking.long_after)
        self.slots.forget()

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
            if branches := walk(job, self.slots, free, self._sizes.answers - sum(map(len, work.values()))):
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


def _key_cost(config: Any, heads: Heads) -> float:
    """Attention spends 4 FLOPs on each key and query channel, and a linear layer 2 on each weight."""
    kv = heads.kv_heads * heads.size
    weights = config.hidden_size * (2 * kv * (heads.group + 1) + 3 * inner_width(config))
    return float(4 * kv * heads.group / (2 * weights))
