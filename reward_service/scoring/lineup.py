"""The rollouts that the judge sees: distinct, not empty, and in an order that their positions do not affect."""

from collections.abc import Sequence

import numpy as np

from ..judge.base import Floats


class Lineup:
    def __init__(self, rollouts: Sequence[str]) -> None:
        self.rollouts = rollouts
        self.distinct = sorted(set(rollouts) - {""})
        place = {text: position for position, text in enumerate([*self.distinct, ""])}
        self.places = np.array([place[text] for text in rollouts])  # the empty ones share the place after the last

    def positions(self, places: Sequence[int]) -> list[int]:
        """Where the rollouts at these places stand in the request."""
        return [position for position, place in enumerate(self.places) if place in places]

    def wins(self, judged: Floats) -> Floats:
        """From [criteria, distinct, distinct] to the same with one more place, which loses to all others."""
        size = len(self.distinct)
        wins = np.zeros((len(judged), size + 1, size + 1))
        wins[:, :size, :size] = judged
        wins[:, :size, size] = 1
        wins[:, range(size + 1), range(size + 1)] = 0.5
        return wins

    def win_rates(self, wins: Floats) -> Floats:
        """R(i) = the sum over j != i of y(i beats j) / (G - 1): [criteria, G]."""
        if len(self.rollouts) == 1:
            return np.full((len(wins), 1), 0.5)
        copies = np.bincount(self.places, minlength=wins.shape[1])
        rates: Floats = ((wins @ copies - 0.5) / (len(self.rollouts) - 1))[:, self.places]
        return rates

    def scores(self, judged: Floats) -> Floats:
        """From [distinct, criteria] to [criteria, G], with 0 for an empty rollout."""
        scores: Floats = np.vstack([judged, np.zeros(judged.shape[1])])[self.places].T
        return scores
