"""Who meets whom in a Swiss tournament, and in which slot."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd

import numpy as np

from ..judge.base import Floats, View

# Prior precisions of a rollout's strength and of its own slot bias, where a verdict's precision is 1.
STRENGTH, OWN_BIAS = 0.2, 0.8
# What a pairing's worth is multiplied by for each view that one of its rollouts already has in the round.
REPEAT = 0.7


@lru_cache(maxsize=32)
def schedule(size: int, count: int) -> tuple[View, ...]:
    """`count` distinct pairs in which each rollout takes the two slots equally often, to within one.

    Rollouts sit in a circle, and each is shown before those that sit a few fixed distances on.
    """
    views: list[View] = []
    distances = [1]
    while len(views) < count:
        distance = distances[-1]
        loops = gcd(size, distance)
        # Every other link of each loop comes first, so that stopping halfway still spreads the views evenly.
        links = [*range(0, size // loops, 2), *(range(1, size // loops, 2) if 2 * distance != size else ())]
        firsts = [(loop + link * distance) % size for link in links for loop in range(loops)]
        views += [(first, (first + distance) % size) for first in firsts]
        distances.append(_next_distance(size, distances))
    return tuple(views[:count])


def _next_distance(size: int, taken: Sequence[int]) -> int:
    """The unused distance that leaves the least variance in the strengths. The circle makes each frequency separate."""
    free = [d for d in range(1, size) if d not in taken and size - d not in taken and 2 * d != size]
    if not free:
        return size // 2
    phase = 2j * np.pi * np.arange(1, size) / size
    waves = np.exp(np.outer(taken, phase)).sum(0) + np.exp(np.outer(free, phase))  # [free, frequencies]
    games = 2 * (len(taken) + 1)
    precision = STRENGTH + games - 2 * waves.real - 4 * waves.imag**2 / (OWN_BIAS + games + 2 * waves.real)
    # Rounded, so that equally good distances are told apart in the same way on every machine.
    return free[int((1 / precision).sum(1).round(9).argmin())]


def next_round(worth: Floats, played: Sequence[View], count: int) -> list[View]:
    """The `count` new pairs of most `worth` [first, second], keeping the slots as even as they can be."""
    size = len(worth)
    first, second = np.array(played).T
    lead = np.bincount(first, minlength=size) - np.bincount(second, minlength=size)  # first slots minus second slots
    # Below 1, so that worth only decides among equally even choices.
    worth = (worth / (2 * worth.max())).round(9)
    barred = np.diag(np.full(size, np.inf))
    barred[first, second] = barred[second, first] = np.inf
    views = []
    for _ in range(count):
        # A lead of one either way is free; a longer one costs, and shortening it pays.
        as_first = np.maximum(lead, 0) - (lead < -1)
        as_second = np.maximum(-lead, 0) - (lead > 1)
        i, j = divmod(int((worth - barred - as_first[:, None] - as_second).argmax()), size)
        views.append((i, j))
        barred[i, j] = barred[j, i] = np.inf
        lead[[i, j]] += 1, -1
        worth[[i, j]] *= REPEAT
        worth[:, [i, j]] *= REPEAT
    return views
