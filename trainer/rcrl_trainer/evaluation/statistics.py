"""Intervals clustered by prompt, Elo, and HealthBench's score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rcrl_client.intervals import interval

Floats = NDArray[np.float64]

DRAWS = 4000
BASE_ELO = 1000


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float]  # 95%

    def clipped(self, low: float, high: float) -> "Estimate":
        value, lower, upper = np.clip([self.value, *self.interval], low, high).tolist()
        return Estimate(value, (lower, upper))


def resampled_means(by_prompt: Floats) -> Floats:
    """A Bayesian bootstrap, for figures that join several means: [prompts, measures] to [draws, measures].

    Half a prompt is added at 0 and half at 1, so that a clean sweep of few prompts is not taken as certain.
    """
    random = np.random.default_rng(0)
    weights = random.exponential(size=(DRAWS, len(by_prompt)))
    lows, highs = random.gamma(0.5, size=(2, DRAWS, by_prompt.shape[1]))
    means: Floats = (weights @ by_prompt + highs) / (weights.sum(1, keepdims=True) + lows + highs)
    return means


def mean_over_prompts(by_prompt: ArrayLike) -> Estimate:
    """With the interval of the service's progress curve."""
    values = np.asarray(by_prompt, float)
    return Estimate(float(values.mean()), interval(values.tolist()))


def elo_ratings(wins: Floats, models: int) -> list[Estimate]:
    """Ratings with model 0 at 1000. `wins` is [prompts, pairs, samples], with pairs as `combinations` orders them."""
    prompts, _, samples = wins.shape
    # A shut-out has no finite rating, so it counts as half a game short of one.
    margin = 0.5 / max(2, prompts * samples)
    ratings = _elo(wins.mean((0, 2)).clip(margin, 1 - margin)[None], models)[0]
    draws = _elo(resampled_means(wins.mean(2)).clip(1e-4, 1 - 1e-4), models)
    return [_estimate(rating, column) for rating, column in zip(ratings, draws.T, strict=True)]


def healthbench_score(points: Sequence[float], met: Sequence[bool]) -> float:
    """The points of the met items over the positive points. It is negative where faults outweigh merits."""
    return sum(p for p, is_met in zip(points, met, strict=True) if is_met) / sum(p for p in points if p > 0)


def gain(before: ArrayLike, after: ArrayLike) -> Estimate:
    """The change in HealthBench's clipped mean. Both sides are resampled with the same prompts."""
    scores = np.column_stack([before, after]).astype(float)
    return _estimate(np.diff(scores.mean(0).clip(0, 1))[0], np.diff(resampled_means(scores).clip(0, 1))[:, 0])


def _elo(rates: Floats, models: int) -> Floats:
    """Bradley-Terry's maximum likelihood by Newton's method: [draws, pairs] to [draws, models]."""
    first, second = np.triu_indices(models, 1)
    design = (np.eye(models)[first] - np.eye(models)[second])[:, 1:]
    strengths = np.zeros((len(rates), models - 1))  # log-odds against model 0
    for draw_rates, draw_strengths in zip(rates, strengths, strict=True):
        for _ in range(100):
            expected = 1 / (1 + np.exp(-design @ draw_strengths))
            curvature = (design.T * (expected * (1 - expected))) @ design
            step = np.linalg.solve(curvature, design.T @ (draw_rates - expected))
            draw_strengths += step / max(1, size := np.abs(step).max())
            if size < 1e-6:
                break
    return np.pad(BASE_ELO + 400 * strengths / np.log(10), ((0, 0), (1, 0)), constant_values=BASE_ELO)


def _estimate(value: float, draws: Floats) -> Estimate:
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return Estimate(float(value), (float(min(lower, value)), float(max(upper, value))))
