"""Expected wins from some views' log-odds.

The log-odds that i, shown first, beats j are `s[i] - s[j] + u[i] + u[j] + b + noise`: strengths, each rollout's own
share of the slot bias, and the judge's. All are Gaussian. Their sizes are unknown, so the fit averages over a grid of
them, weighted by how well each explains the criterion's verdicts.
"""

from collections.abc import Sequence

import numpy as np

from ..judge.base import Floats, View

# sigmoid(PROBIT * x) is within 0.01 of the normal distribution function.
PROBIT = 1.702
# Deviations of `u` and of the noise, relative to the strengths'. The extremes have less prior weight.
_OWN_BIAS, _NOISE = (grid.ravel() for grid in np.meshgrid([0.03, 0.25, 0.6, 1.5], [0.03, 0.2, 0.45, 1.0]))
_LOG_PRIOR = -np.abs(np.log(_OWN_BIAS / 0.45)) - np.abs(np.log(_NOISE / 0.45))


def fit_odds(size: int, views: Sequence[View], odds: Floats, *, hard: bool) -> Floats:
    """The chance that i beats j over both orders, as [criteria, i, j]. `odds` is [views, criteria]."""
    first, second = np.array(views).T
    unit = np.eye(size)
    design = np.hstack([unit[first] - unit[second], unit[first] + unit[second]])
    # Centring both sides leaves `b` free, so that no amount of slot bias can pass for strength.
    centre = design.mean(0)
    design -= centre
    centred = odds - odds.mean(0)

    prior = np.repeat(np.stack([np.ones_like(_OWN_BIAS), _OWN_BIAS**-2], 1), size, 1)  # [grid, terms] precisions
    noise = _NOISE[:, None] ** 2
    precision = design.T @ design + (prior * noise)[:, None] * np.eye(2 * size)
    inverse = np.linalg.inv(precision)
    moments = design.T @ centred
    terms = inverse @ moments  # [grid, terms, criteria]

    # The overall scale is integrated out, so a timid judge and a confident one are fitted alike.
    freedom = len(views) - 1
    misfit = np.maximum((centred**2).sum(0) - (terms * moments).sum(1), 1e-12) / noise  # [grid, criteria]
    volume = np.linalg.slogdet(precision)[1] - np.log(prior * noise).sum(1) + freedom * np.log(noise[:, 0])
    evidence = (_LOG_PRIOR - volume / 2)[:, None] - freedom / 2 * np.log(misfit)
    share = np.exp(evidence - evidence.max(0))
    share /= share.sum(0)

    fitted = (share[:, None] * terms).sum(0)
    strength, own_bias = fitted[:size].T, fitted[size:].T
    gap = strength[:, :, None] - strength[:, None]
    # For a pair that met, one order is known and only the other is predicted.
    reverse = own_bias[:, first] + own_bias[:, second] - gap[:, first, second] - (centre @ fitted)[:, None]
    gap[:, first, second] = (centred.T - reverse) / 2
    gap[:, second, first] = -gap[:, first, second]

    own = inverse.diagonal(axis1=1, axis2=2)[:, :size]
    variance = own[:, :, None] + own[:, None] - 2 * inverse[:, :size, :size] + 0.5  # [grid, i, j], in noise variances
    variance[:, first, second] /= 2
    variance[:, second, first] /= 2
    variance = (variance + variance.transpose(0, 2, 1)) / 2
    gap_variance = np.tensordot(share * misfit * noise / freedom, variance, (0, 0))
    wins: Floats = 0.5 + 0.5 * np.tanh(gap / (2 * np.sqrt((0 if hard else 1) + gap_variance / PROBIT**2)))
    return wins
