"""Compare pairs in both slot orders."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import combinations

import numpy as np

from ..judge.base import Floats, View

Compare = Callable[[Sequence[View]], Awaitable[Floats]]


def win_chance(forward: Floats, backward: Floats, *, hard: bool) -> Floats:
    """From the first slot's log-odds in each order. Averaging them cancels slot bias."""
    log_odds = (forward - backward) / 2
    chance: Floats = (1 + (np.sign(log_odds) if hard else np.tanh(log_odds / 2))) / 2
    return chance


async def both_orders(size: int, pairs: Sequence[View], compare: Compare, *, hard: bool) -> Floats:
    """The chance that i beats j, for these pairs, and 0.5 elsewhere: [criteria, size, size]."""
    views = sorted({view for a, b in pairs for view in ((a, b), (b, a))})  # by first slot, whose work is shared
    verdicts = await compare(views)
    log_odds = np.zeros((verdicts.shape[1], size, size))
    log_odds[:, [a for a, _ in views], [b for _, b in views]] = verdicts.T
    return win_chance(log_odds, log_odds.transpose(0, 2, 1), hard=hard)


async def round_robin(size: int, compare: Compare, *, hard: bool) -> Floats:
    return await both_orders(size, list(combinations(range(size), 2)), compare, hard=hard)
