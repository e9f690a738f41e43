"""The uncertainty of a win rate."""

from collections.abc import Sequence
from math import fsum, sqrt
from statistics import fmean, pvariance


def standard_error(rates: Sequence[float]) -> float:
    """Of the mean of independent rates in [0, 1].

    Two wins and two losses are added, as Agresti and Coull do, so that a few equal rates never look certain.
    """
    padded = [*rates, 0.0, 0.0, 1.0, 1.0]
    return sqrt(pvariance(padded) / len(padded))


def interval(rates: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of the mean."""
    mean, centre, reach = fmean(rates), (fsum(rates) + 2) / (len(rates) + 4), 1.96 * standard_error(rates)
    return max(0.0, min(mean, centre - reach)), min(1.0, max(mean, centre + reach))
