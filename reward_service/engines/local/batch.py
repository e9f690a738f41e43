"""Lays out a stretch of the prefix tree as rows of one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reward_service.engines.local.job import ROOT, Ints, Job, Path
from reward_service.engines.local.slots import Slots


@dataclass(frozen=True)
class Branch:
    """The tokens of `path` from `start` on are computed now. Each attends to the path up to itself."""

    path: Path
    start: int
    final: bool  # it ends a prompt

    def __len__(self) -> int:
        return len(self.path) - self.start

    @property
    def positions(self) -> Ints:
        return np.arange(self.start, len(self.path))


def walk(job: Job, slots: Slots, free: Ints) -> list[Branch]:
    """The job's next branches, as many as `free` has slots for. Changes nothing, so a batch can be tried again."""
    branches = []
    path = job.path
    for rank in range(job.answered, len(job)):
        if not len(free):
            break
        tokens = job.tokens(rank)
        # The last token is always computed: the answer needs its hidden state, which the pool does not hold.
        known = path.first(path.shared_with(tokens[:-1]))
        if len(known) < job.stem_length(rank):
            known = slots.longest_prefix(tokens[:-1], known)
        taken, free = np.split(free, [len(tokens) - len(known)])
        path = Path(tokens[: len(known) + len(taken)], np.concatenate([known.slots, taken]))
        branches.append(Branch(path, len(known), final=len(path) == len(tokens)))
    return branches


class Block:
    """Neighbouring rows that attend in one call, over the union of their paths."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        self.branches = branches
        self.rows = sum(map(len, branches))

    def visibility(self, multiple: int) -> Ints:
        """[3, keys]: each key's slot, the first row that sees it, and the row after the last.

        Rows are in depth-first order, so those that see a key are neighbours. The keys are padded to a `multiple`
        with keys that no row sees.
        """
        parts, trail = [], np.empty(0, np.int64)  # `trail` is the keys on the previous branch's path
        ends, previous, row, count = [], ROOT, 0, 0
        for branch in self.branches:
            shared = min(previous.shared_with(branch.path.tokens), branch.start)
            new = np.arange(shared, len(branch.path))
            parts.append((branch.path.slots[shared:], row + np.maximum(new - branch.start, 0)))
            ends.append((trail[shared:], row))
            trail = np.concatenate([trail[:shared], count + new - shared])
            previous, row, count = branch.path, row + len(branch), count + len(new)
        seen = np.zeros((3, count + -count % multiple), np.int64)
        seen[:2, :count] = np.concatenate(parts, axis=1)
        for keys, end in (*ends, (trail, row)):
            seen[2, keys] = end
        seen[0, count:] = seen[0, 0]  # a slot that is not in use may hold NaN
        return seen


def deal(walks: Sequence[Sequence[Branch]], lanes: int, rows: int, solo: float, key_cost: float) -> list[list[Block]]:
    """Share the walks' rows among at most `lanes` by cost, in order, as blocks of at most `rows` rows.

    Larger blocks make fewer calls, and smaller ones compute fewer scores that the mask then discards.
    A branch of `solo` rows or more shares no block, so that it needs only a causal mask.
    `key_cost` is what attending to one key adds to a row, as a part of the row's other work.
    """
    cost = np.cumsum(1 + key_cost * np.concatenate([branch.positions for walk in walks for branch in walk]))
    ends = np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], lanes + 1)[1:]) + 1).tolist()
    shares: list[list[list[Branch]]] = [[]]
    dealt = room = 0
    for branches in walks:
        room = 0  # no block spans two jobs: a mask hides a key, but not a NaN in it
        for branch in branches:
            start = branch.start
            room = room if len(branch) < solo else 0
            while start < len(branch.path):
                if dealt == ends[len(shares) - 1]:
                    shares.append([])
                    room = 0
                # A block also ends where the walk climbs far: the rows that follow share few keys with it.
                if not room or start < shares[-1][-1][0].start - rows:
                    shares[-1].append([])
                    room = rows
                count = min(room, len(branch.path) - start, ends[len(shares) - 1] - dealt)
                path = branch.path.first(start + count)
                shares[-1][-1].append(Branch(path, start, branch.final and len(path) == len(branch.path)))
                start, room, dealt = start + count, room - count, dealt + count
            room = room if len(branch) < solo else 0
    return [[Block(pieces) for pieces in share] for share in shares]
