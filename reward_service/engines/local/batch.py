"""Lays out a stretch of the prefix tree as rows of one forward pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from reward_service.engines.local.job import Ints, Job, Path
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


@dataclass
class Block:
    """Neighbouring rows that attend in one call, over the union of their paths."""

    branches: list[Branch] = field(default_factory=list)
    rows: int = 0

    def visibility(self) -> tuple[Ints, Ints]:
        """The slots to read [keys], and the position of each on each branch's path [branches, keys].

        A slot that is not on a path gets a position that no row reaches.
        """
        keys = self.branches[0].path.slots
        places = np.full(max(branch.path.slots.max() for branch in self.branches) + 1, -1)
        places[keys] = np.arange(len(keys))
        for branch in self.branches[1:]:
            new = branch.path.slots[places[branch.path.slots] < 0]
            places[new] = len(keys) + np.arange(len(new))
            keys = np.concatenate([keys, new])
        positions = np.full((len(self.branches), len(keys)), np.iinfo(np.int64).max)
        for row, branch in zip(positions, self.branches, strict=True):
            row[places[branch.path.slots]] = np.arange(len(branch.path))
        return keys, positions


def blocks(branches: Sequence[Branch], rows: int) -> Iterator[Block]:
    """Cut long branches and join short ones into blocks of about `rows` rows.

    Larger blocks make fewer calls, and smaller ones compute fewer scores that the mask then discards.
    """
    block = Block()
    for branch in branches:
        pieces = -(-len(branch) // rows)
        for piece in range(pieces):
            start, stop = (branch.start + len(branch) * edge // pieces for edge in (piece, piece + 1))
            if block.rows and (block.rows + stop - start > rows or start < block.branches[0].start - rows):
                yield block
                block = Block()
            block.branches.append(Branch(branch.path.first(stop), start, branch.final and piece == pieces - 1))
            block.rows += stop - start
    if block.rows:
        yield block
