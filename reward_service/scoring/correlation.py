"""Pearson's correlation, for rewards that may differ only by rounding."""

import numpy as np
from numpy.typing import ArrayLike

# Rewards that differ by less than this differ only by rounding.
FLAT = 1e-9


def correlation(a: ArrayLike, b: ArrayLike) -> float | None:
    """None if either side does not vary."""
    x, y = np.asarray(a, float), np.asarray(b, float)
    if x.size < 2 or np.ptp(x) < FLAT or np.ptp(y) < FLAT:
        return None
    x, y = x - x.mean(), y - y.mean()
    return max(-1.0, min(1.0, float(x @ y / np.sqrt((x @ x) * (y @ y)))))
