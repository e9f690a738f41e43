"""A Swiss tournament: the round robin's result from O(G log G) views."""

from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from reward_service.judge.base import Floats, View


async def swiss(
    size: int,
    weights: Floats,
    compare: Callable[[Sequence[View]], Awaitable[Floats]],
    *,
    seed: int,
    rounds: int | None,
    hard: bool,
) -> Floats:
    """The chance that i beats j, as [criteria, i, j]. `compare` gives the first slot's log-odds, [views, criteria]."""
    order = np.random.default_rng(seed).permutation(size).tolist()
    reach = min(((rounds or (size - 1).bit_length() + 1) + 1) // 2, size - 1)
    views = [(order[i], order[(i + gap) % size]) for gap in range(1, reach + 1) for i in range(size)]
    odds = await compare(views)
    design = np.eye(size)[[i for i, _ in views]] - np.eye(size)[[j for _, j in views]]
    strengths = np.linalg.solve(design.T @ design + 0.3 * np.eye(size), design.T @ (odds - odds.mean(0))).T
    gaps = strengths[:, :, None] - strengths[:, None, :]
    wins: Floats = 0.5 + 0.5 * (np.sign(gaps.round(9)) if hard else np.tanh(gaps / 2))
    return wins
