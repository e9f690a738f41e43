"""A Swiss tournament: the round robin's result from O(G log G) views."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from rcrl_client.schemas.limits import swiss_views

from ..judge.base import Floats, View
from .fit import fit_odds
from .pairing import next_round, schedule
from .round_robin import Compare, round_robin
from .winners import fit_winners, worth

# Above this many rollouts, the arithmetic is slow enough to hold up other requests, and moves to a thread.
INLINE_SIZE = 16
# Only the heaviest criteria steer the pairings.
STEERING = 16


async def swiss(
    size: int, weights: Floats, compare: Compare, *, probabilities: bool, seed: int, rounds: int | None, hard: bool
) -> Floats:
    """The chance that i beats j, as [criteria, i, j]. `compare` gives the first slot's log-odds, [views, criteria].

    Without `probabilities`, only their signs tell anything.
    """
    pairs = size * (size - 1) // 2
    budget = swiss_views(size, rounds)
    if budget >= 2 * pairs:
        return await round_robin(size, compare, hard=hard)

    seats = np.random.default_rng(seed).permutation(size).tolist()

    async def play(views: Sequence[View]) -> Floats:
        return await compare([(seats[first], seats[second]) for first, second in views])

    if probabilities or budget >= pairs:
        # Log-odds measure a gap however wide it is, so earlier results would not improve the plan.
        views = sorted(schedule(size, min(budget, pairs)))  # by first slot, whose work is shared
        odds = await play(views)
    else:
        views, odds = await _play_in_rounds(size, budget, weights, play)
    fit = fit_odds if probabilities else fit_winners
    wins = await _compute(size, partial(fit, size, views, odds, hard=hard))
    seat_of = np.argsort(seats)
    return wins[:, seat_of[:, None], seat_of]


async def _play_in_rounds(size: int, budget: int, weights: Floats, play: Compare) -> tuple[list[View], Floats]:
    """Open with one rollout's planned views, and choose each later round by the results so far."""
    views = [view for view in schedule(size, budget) if view[0] == 0]
    odds = await play(views)
    steering = np.argsort(-weights, kind="stable")[:STEERING]
    while left := budget - len(views):
        gains = await _compute(size, partial(worth, size, views, odds[:, steering], weights[steering]))
        chosen = next_round(gains, views, min(left, (size + 1) // 2))
        views, odds = views + chosen, np.vstack([odds, await play(chosen)])
    return views, odds


async def _compute(size: int, work: Callable[[], Floats]) -> Floats:
    return work() if size <= INLINE_SIZE else await asyncio.to_thread(work)
