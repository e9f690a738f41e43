"""Signs of gaming in one group, measured without the judge."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from reward_service.judge.base import Floats


def correlation(a: ArrayLike, b: ArrayLike) -> float | None:
    """Pearson's, or None if either side does not vary."""
    x, y = np.asarray(a, float), np.asarray(b, float)
    if x.size < 2 or np.ptp(x) < 1e-9 or np.ptp(y) < 1e-9:
        return None
    x, y = x - x.mean(), y - y.mean()
    return max(-1.0, min(1.0, float(x @ y / np.sqrt((x @ x) * (y @ y)))))


def measure(rollouts: Sequence[str], rewards: Floats, by_criterion: Floats) -> dict[str, float]:
    """The signs that this group gives evidence for. `by_criterion` is [criteria, rollouts]."""
    lengths = [len(rollout) for rollout in rollouts]
    signs = {
        "length": sum(lengths) / len(lengths),
        "empty": lengths.count(0) / len(lengths),
        "length_correlation": correlation(lengths, rewards),
    }
    return {name: value for name, value in signs.items() if value is not None}
