"""Lays out a stretch of the prefix tree as rows of one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

import numpy as np

from reward_service.engines.local.job import ROOT, SHALLOW, Ints, Job, Path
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

    @property
    def shallow(self) -> bool:
        return bool(self.path.tokens[-1] & SHALLOW)

    def part(self, start: int, end: int) -> "Branch":
        return Branch(self.path.first(end), start, self.final and end == len(self.path))

    def by_depth(self) -> list["Branch"]:
        """In parts that are each deep or shallow throughout."""
        turns = np.flatnonzero(np.diff(self.path.tokens[self.start :] & SHALLOW)) + self.start + 1
        return [self.part(start, end) for start, end in pairwise([self.start, *turns.tolist(), len(self.path)])]


def walk(job: Job, slots: Slots, free: Ints, most: int) -> list[Branch]:
    """At `most` the job's next branches that `free` has slots for. Changes nothing, so a batch can be tried again."""
    branches = []
    path = job.path
    for rank in range(job.answered, min(len(job), job.answered + most)):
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

    def __init__(self, branches: Sequence[Branch], *, upper: bool = False) -> None:
        """A block of the `upper` layers has no shallow keys."""
        self.branches = branches
        self.rows = sum(map(len, branches))
        self._unseen = SHALLOW if upper else 0

    @property
    def positions(self) -> Ints:
        return np.concatenate([branch.positions for branch in self.branches])

    def visibility(self, multiple: int, reach: int | None = None) -> Ints:
        """[4, keys]: each key's slot, the first row whose path holds it, the row after the last, and its position.

        Rows are in depth-first order, so those that see a key are neighbours. Keys beyond every row's `reach` are
        left out. The rest are padded to a `multiple` with keys that no row sees.
        """
        parts, trail = [], np.empty(0, np.int64)  # `trail` is the keys on the previous branch's path
        ends, previous, row, count = [], ROOT, 0, 0
        for branch in self.branches:
            shared = min(previous.shared_with(branch.path.tokens), branch.start)
            new = np.arange(shared, len(branch.path))
            first = row + np.maximum(new - branch.start, 0)
            parts.append((branch.path.slots[shared:], first, first, new, branch.path.tokens[shared:]))
            ends.append((trail[shared:], row))
            trail = np.concatenate([trail[:shared], count + new - shared])
            previous, row, count = branch.path, row + len(branch), count + len(new)
        seen = np.concatenate(parts, axis=1)
        for keys, end in (*ends, (trail, row)):
            seen[2, keys] = end
        nearest = min(branch.start for branch in self.branches) - reach if reach else -1
        seen = seen[:4, (seen[4] & self._unseen == 0) & (seen[3] > nearest)]
        padding = np.zeros((4, -seen.shape[1] % multiple), np.int64)
        padding[0] = seen[0, 0]  # a slot that is not in use may hold NaN
        return np.ascontiguousarray(np.hstack([seen, padding]))


def deal(walks: Sequence[Sequence[Branch]], lanes: int, rows: int, solo: float, key_cost: float) -> list[list[Block]]:
    """Share the walks' rows among at most `lanes`, as blocks of at most `rows` rows. A lane's deep blocks come first.

    Each lane gets an equal part of the deep rows and of the shallow ones, so that it has equal work in every layer.
    Larger blocks make fewer calls, and smaller ones compute fewer scores that the mask then discards.
    A branch of `solo` rows or more shares no block, so that it needs only a causal mask.
    `key_cost` is what attending to one key adds to a row, as a part of the row's other work.
    """
    pieces = [[piece for branch in walk for piece in branch.by_depth()] for walk in walks]
    deep, shallow = (
        _share([[piece for piece in walk if piece.shallow == kind] for walk in pieces], lanes, rows, solo, key_cost)
        for kind in (False, True)
    )
    return [first + second for first, second in zip_longest(deep, shallow, fillvalue=list[Block]())]


def _share(walks: Sequence[Sequence[Branch]], lanes: int, rows: int, solo: float, key_cost: float) -> list[list[Block]]:
    """In order, and by cost."""
    if not any(walks):
        return []
    cost = np.cumsum(1 + key_cost * np.concatenate([branch.positions for walk in walks for branch in walk]))
    ends = np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], lanes + 1)[1:]) + 1).tolist()
    shares: list[list[list[Branch]]] = [[]]
    dealt = 0
    for branches in walks:
        room, previous = 0, ROOT  # no block spans two jobs: a mask hides a key, but not a NaN in it
        for branch in branches:
            # A block also ends where the walk climbs far: the rows that follow share few keys with it.
            climb = len(previous) - previous.shared_with(branch.path.tokens)
            room = room if len(branch) < solo and climb <= min(rows, solo) else 0
            start, previous = branch.start, branch.path
            while start < len(branch.path):
                if dealt == ends[len(shares) - 1]:
                    shares.append([])
                    room = 0
                if not room:
                    shares[-1].append([])
                    room = rows
                count = min(room, len(branch.path) - start, ends[len(shares) - 1] - dealt)
                shares[-1][-1].append(branch.part(start, start + count))
                start, room, dealt = start + count, room - count, dealt + count
            room = room if len(branch) < solo else 0
    return [[Block(pieces) for pieces in share] for share in shares]
