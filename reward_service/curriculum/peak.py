"""When overall quality has stopped rising.

A probe's error is often larger than a whole stage's gain, so comparing the latest probes would decide by noise. The
rule weighs many possible curves by how well each fits the stage's probes, and asks what they expect next.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A curve rises by its height, in a line or an arc, until its peak. Then it stays or falls.
_PEAKS = np.geomspace(0.15, 5, 24)  # in usual stage lengths
_HEIGHTS = [0, 0.005, 0.01, 0.02, 0.04, 0.07, 0.12, 0.2, 0.35]
_PEAK, _HEIGHT, _BEND, _FALL = (grid.reshape(-1, 1) for grid in np.meshgrid(_PEAKS, _HEIGHTS, [1, 2], [0, 0.4, 1.2]))
_LOG_PRIOR = (-((np.log(_PEAK) / 0.8) ** 2) / 2 - _HEIGHT / 0.15).ravel()
# A probe's error is cautious, and counts differences between prompts that are the same at every probe. So the noise
# from one probe to the next is some share of it, which the probes' own scatter shows.
_NOISE_SHARES = np.array([0.06, 0.12, 0.25, 0.5, 1.0])[:, None]
LEAST_ERROR = 0.003
# The least rise in win rate, over a usual stage's length, that is worth staying for.
WORTHWHILE = 0.005


@dataclass(frozen=True)
class Probe:
    step: int
    win_rate: float
    error: float  # the standard error over prompts


def has_peaked(probes: Sequence[Probe], usual: int = 100) -> bool:
    """Whether training until the next probe is expected to gain too little.

    `probes` are the stage's, oldest first. If they are too noisy to tell, it lasts a little under `usual` steps.
    """
    if len(probes) < 3:
        return False
    steps, rates, errors = np.array([(probe.step, probe.win_rate, probe.error) for probe in probes]).T
    times = (steps - steps[0]) / usual
    ahead = times[-1] / (len(probes) - 1)
    progress = np.append(times, times[-1] + ahead) / _PEAK
    curves = _HEIGHT * (1 - np.maximum(1 - progress, 0) ** _BEND - _FALL * np.maximum(progress - 1, 0))

    # One error for all: each probe's own is a noisy estimate, and one that is small by luck would outweigh the rest.
    noise = _NOISE_SHARES * max(np.sqrt(np.mean(errors**2)), LEAST_ERROR)
    misfit = (rates - curves[:, :-1]).var(1) * len(probes)  # the stage's starting level is free
    evidence = _LOG_PRIOR - misfit / (2 * noise**2) - (len(probes) - 2) * np.log(noise)
    share = np.exp(evidence - evidence.max()).sum(0)
    return bool(share @ (curves[:, -1] - curves[:, -2]) / share.sum() < WORTHWHILE * ahead)
