"""From verdicts, tiers and the caller's scores to a reward for each rollout."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from ..curriculum.weights import ActiveCriterion
from ..judge.base import Floats
from .tiers import EMPTY, Scores


@dataclass(frozen=True)
class Rewards:
    weights: Floats  # [criteria]
    by_criterion: Floats  # [criteria, G]
    wins: Floats | None  # [criteria, entrants, entrants]
    entrant_of: NDArray[np.intp]  # [G]

    @property
    def total(self) -> Floats:
        """reward(i) = the sum of w_m R_m(i). No matrix product, whose rounding can differ between equal columns."""
        total: Floats = np.clip((self.weights[:, None] * self.by_criterion).sum(axis=0), 0, 1)
        return total

    def matrix(self) -> list[list[float]] | None:
        """The weighted chance that the row beats the column: [G, G]."""
        if self.wins is None:
            return None
        weighted = np.tensordot(self.weights, self.wins, 1)[np.ix_(self.entrant_of, self.entrant_of)]
        rows: list[list[float]] = weighted.round(4).tolist()
        return rows


class Entrants:
    """Rollouts with the same text, tier and scores are one entrant. Sorting them makes sums the same in any order."""

    def __init__(
        self, places: Sequence[int], tiers: Sequence[int], scores: Scores, criteria: Sequence[ActiveCriterion]
    ) -> None:
        keys = list(zip(places, tiers, *(_merits(c, scores[c.score]) for c in criteria if c.score), strict=True))
        index = {key: position for position, key in enumerate(sorted(set(keys)))}
        columns = np.array(list(index), float).T
        self._places, self._tiers, self._merits = columns[0].astype(int), columns[1], columns[2:]
        self._entrant_of = np.array([index[key] for key in keys])
        self._copies = np.bincount(self._entrant_of)
        self._scored = np.array([criterion.score is not None for criterion in criteria])
        self._weights = np.array([criterion.weight for criterion in criteria])

    def compared(self, judged: Floats) -> Rewards:
        """`judged` is the chance of a win, as [judged criteria, places, places]."""
        wins = self._in_order(judged[:, self._places[:, None], self._places], _wins_by(self._merits))
        if self._tiers.min() < self._tiers.max():
            wins = np.where(self._tiers[:, None] == self._tiers, wins, _wins_by(self._tiers))
        return Rewards(self._weights, win_rates(wins, self._copies)[:, self._entrant_of], wins, self._entrant_of)

    def rated(self, judged: Floats) -> Rewards:
        """`judged` is from 0 to 1, as [judged criteria, places]. Tiers get bands of that range, with gaps between."""
        rates = self._in_order(judged[:, self._places], win_rates(_wins_by(self._merits), self._copies))
        banded = (2 * (self._tiers - 1) + rates) / max(1, 2 * self._tiers.max() - 1)
        by_criterion = np.where(self._tiers == EMPTY, 0, banded)[:, self._entrant_of]
        return Rewards(self._weights, by_criterion, None, self._entrant_of)

    def _in_order(self, judged: Floats, scored: Floats) -> Floats:
        rows = np.empty((len(self._scored), *judged.shape[1:]))
        rows[~self._scored], rows[self._scored] = judged, scored
        return rows


def win_rates(wins: Floats, copies: NDArray[np.intp]) -> Floats:
    """R(i) = the sum over j != i of y(i beats j) / (G - 1), where entrant j stands for `copies[j]` rollouts."""
    others = int(copies.sum()) - 1
    rates: Floats = (wins @ copies - 0.5) / others if others else np.full(wins.shape[:2], 0.5)
    return rates


def advantages(rewards: Floats) -> Floats:
    """Dr. GRPO's: no division by the deviation. Equal rewards give exactly 0, and the order does not matter."""
    above_lowest: Floats = rewards - rewards.min()
    return above_lowest - fmean(above_lowest)


def _merits(criterion: ActiveCriterion, numbers: Sequence[float]) -> Sequence[float]:
    if criterion.required:
        return [number > 0 for number in numbers]
    return [-number for number in numbers] if criterion.fault else numbers


def _wins_by(numbers: Floats) -> Floats:
    """The higher number wins and equal ones tie: from [..., entrants] to [..., entrants, entrants]."""
    row, column = numbers[..., :, None], numbers[..., None, :]
    wins: Floats = (row > column) + 0.5 * (row == column)
    return wins
