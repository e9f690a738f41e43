"""When overall quality has stopped rising.

A probe's error is often larger than a whole stage's gain, so comparing the latest probes would decide by noise. The
rule weighs many possible curves by how well each fits the stage's probes, and asks what they expect next.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A curve rises, in a line or an arc, until its peak, which is in usual stage lengths. Then it stays or falls.
_PEAK, _BEND, _FALL = (grid.reshape(-1, 1) for grid in np.meshgrid(np.geomspace(0.15, 8, 32), [1, 2], [0, 0.4, 1.2]))
_LOG_PRIOR = -((np.log(_PEAK[:, 0] / 1.2) / 0.8) ** 2) / 2
# Its height in win rate is small, middling or large, give or take as much again.
_GAIN = np.array([0.015, 0.05, 0.15])[:, None, None]
# A probe's error is cautious, and counts differences between prompts that are the same at every probe. So the noise
# from one probe to the next is some share of it, which the probes' own scatter shows.
_NOISE_SHARE = np.array([0.06, 0.12, 0.25, 0.5, 1.0])[:, None]
LEAST_ERROR = 0.003
# The least rise in win rate, over a usual stage's length, that is worth staying for.
WORTHWHILE = 0.005


@dataclass(frozen=True)
class ProbeSummary:
    step: int
    win_rate: float
    error: float  # the standard error over prompts


def has_peaked(probes: Sequence[ProbeSummary], usual: int = 100) -> bool:
    """Whether training until the next probe is expected to gain too little.

    `probes` are the stage's, oldest first. If they are too noisy to tell, it lasts a little under `usual` steps.
    """
    if len(probes) < 3:
        return False
    steps, rates, errors = np.array([(probe.step, probe.win_rate, probe.error) for probe in probes]).T
    times = (steps - steps[0]) / usual
    ahead = times[-1] / (len(probes) - 1)
    progress = np.append(times, times[-1] + ahead) / _PEAK
    curves = 1 - np.maximum(1 - progress, 0) ** _BEND - _FALL * np.maximum(progress - 1, 0)
    # Centred, because the level at which the stage began is unknown.
    past, rates = curves[:, :-1] - curves[:, :-1].mean(1, keepdims=True), rates - rates.mean()

    # One error for all: each probe's own is a noisy estimate, and one that is small by luck would outweigh the rest.
    noise = _NOISE_SHARE * max(np.sqrt(np.mean(errors**2)), LEAST_ERROR)
    # A Bayesian regression of the probes on each curve, as [gain, noise, curve].
    precision = (past**2).sum(1) / noise**2 + 1 / _GAIN**2
    height = np.maximum(past @ rates / noise**2 + 1 / _GAIN, 0) / precision
    misfit = rates @ rates / noise**2 - height**2 * precision + np.log(_GAIN**2 * precision)
    evidence = _LOG_PRIOR - misfit / 2 - (len(probes) - 2) * np.log(noise)
    rise = np.average(height * (curves[:, -1] - curves[:, -2]), weights=np.exp(evidence - evidence.max()))
    return bool(rise < WORTHWHILE * ahead)
