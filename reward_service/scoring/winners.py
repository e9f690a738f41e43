"""Expected wins from a judge that only names winners.

The model is that of `fit`, but a verdict gives only the sign of the log-odds. Expectation propagation fits it: each
verdict sends a Gaussian message to each of its five terms.
"""

from collections.abc import Sequence

import numpy as np

from ..judge.base import STATED, Floats, View
from .fit import PROBIT

# The log-odds of a verdict that came with no probability.
SURE = float(np.log(STATED / (1 - STATED)))
# Prior variances, where the strengths' is 1. Signs say too little to fit these for each group.
OWN_BIAS, BIAS, NOISE = 0.06, 0.5, 0.32
SWEEPS, DAMPING = 10, 0.7
_SIGNS = np.array([1.0, -1.0, 1.0, 1.0, 1.0])[:, None, None]


def fit_winners(size: int, views: Sequence[View], odds: Floats, *, hard: bool) -> Floats:
    """The chance that i beats j over both orders, as [criteria, i, j]. `odds` is [views, criteria]."""
    first, second = np.array(views).T
    mean, variance = _forecast(size, views, odds)
    margin = np.tanh(PROBIT / 2 * mean / np.sqrt(variance + NOISE))  # the chance of a win minus that of a loss
    if not hard:
        margin *= np.tanh(np.maximum(np.abs(odds).max(0), SURE) / 2)[:, None, None]
    margin[:, first, second] = (np.sign(odds) if hard else np.tanh(odds / 2)).T
    # One slot won every view, which says nothing about the rollouts.
    margin[np.ptp(odds, axis=0) == 0] = 0
    wins: Floats = 0.5 + (margin - margin.transpose(0, 2, 1)) / 4
    return wins


def worth(size: int, views: Sequence[View], odds: Floats, weights: Floats) -> Floats:
    """What each view would teach, as [first, second]: most where the result is open and the rollouts little known."""
    mean, variance = _forecast(size, views, odds)
    total = variance + NOISE
    return np.tensordot(weights, np.exp(-(mean**2) / total / 2) * variance**2 / total, 1)


def _forecast(size: int, views: Sequence[View], odds: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of every view's noiseless log-odds, each as [criteria, first, second]."""
    criteria = odds.shape[1]
    first, second = np.array(views).T
    terms = np.stack([first, second, size + first, size + second, np.full_like(first, 2 * size)])
    cells = terms[:, :, None] * criteria + np.arange(criteria)  # [5, views, criteria], into flat [terms, criteria]
    prior = np.repeat([1, 1 / OWN_BIAS, 1 / BIAS], [size * criteria, size * criteria, criteria])
    decided, side = odds != 0, np.sign(odds)

    precision, weighted_mean = prior, np.zeros_like(prior)  # the mean times the precision
    sent_precision, sent_weighted_mean = np.zeros((2, *cells.shape))
    for _ in range(SWEEPS):
        # What the other verdicts say about each verdict's terms.
        cavity_variance = 1 / (precision[cells] - sent_precision)
        cavity_mean = (weighted_mean[cells] - sent_weighted_mean) * cavity_variance
        mean, total = (_SIGNS * cavity_mean).sum(0), cavity_variance.sum(0) + NOISE
        gain = PROBIT / 2 / np.sqrt(total)
        margin = np.tanh(gain * mean)
        slope = np.where(decided, gain * (side - margin), -mean / total)  # A tie marks a close pair.
        curve = np.where(decided, gain**2 * (1 - margin**2), 1 / total)
        scale = 1 / (1 - cavity_variance * curve)
        sent_precision += DAMPING * (curve * scale - sent_precision)
        sent_weighted_mean += DAMPING * ((_SIGNS * slope + cavity_mean * curve) * scale - sent_weighted_mean)
        precision = prior + np.bincount(cells.ravel(), sent_precision.ravel(), len(prior))
        weighted_mean = np.bincount(cells.ravel(), sent_weighted_mean.ravel(), len(prior)).astype(float)

    means, variances = (weighted_mean / precision).reshape(-1, criteria).T, (1 / precision).reshape(-1, criteria).T
    strength, own_bias, bias = np.split(means, [size, 2 * size], 1)
    spread = variances[:, :size] + variances[:, size:-1] + variances[:, -1:] / 2
    return (
        (bias + own_bias + strength)[:, :, None] + (own_bias - strength)[:, None],
        spread[:, :, None] + spread[:, None],
    )
