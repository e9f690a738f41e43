"""The rollouts that the judge sees: each once, none empty, and in an order that their positions do not affect."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ..judge.base import Floats
from ..judge.rollout import Rollout


class DistinctRollouts:
    def __init__(self, rollouts: Sequence[Rollout], judged: Iterable[Rollout]) -> None:
        """Those of `rollouts` that are empty, or not among the `judged`, share the place after the last."""
        self.shown = sorted({rollout for rollout in judged if rollout.turns}, key=_by_content)
        place = {rollout: position for position, rollout in enumerate(self.shown)}
        self.places = [place.get(rollout, len(place)) for rollout in rollouts]

    def positions(self, places: Collection[int]) -> list[int]:
        """Where the rollouts at these places stand in the request."""
        return [position for position, place in enumerate(self.places) if place in places]

    def first_positions(self) -> list[int]:
        return [self.places.index(place) for place in range(len(self.shown))]

    def padded(self, judged: Floats) -> Floats:
        """From wins as [criteria, shown, shown] to the same with the last place, which loses to all others."""
        size = len(self.shown)
        wins = np.zeros((len(judged), size + 1, size + 1))
        wins[:, :size, :size] = judged
        wins[:, :size, size] = 1
        wins[:, range(size + 1), range(size + 1)] = 0.5
        return wins


def _by_content(rollout: Rollout) -> tuple[str, str]:
    return rollout.text, "" if rollout.is_plain else repr(rollout.turns)
