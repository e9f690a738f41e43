"""When overall quality has stopped rising."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Probe:
    step: int
    win_rate: float
    error: float  # the standard error over prompts


def has_peaked(probes: Sequence[Probe]) -> bool:
    """`probes` are those since the stage opened, oldest first."""
    if len(probes) < 3:
        return False
    return max(probe.win_rate for probe in probes[-2:]) <= max(probe.win_rate for probe in probes[:-2])
