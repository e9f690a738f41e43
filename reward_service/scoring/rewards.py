"""From a lineup and its verdicts to a reward for each rollout."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rcrl_client.schemas import Mode, RunSettings

from ..judge.base import Floats
from .lineup import Lineup
from .panel import Panel
from .round_robin import round_robin
from .swiss import swiss


@dataclass(frozen=True)
class Rewards:
    weights: Floats  # [criteria]
    by_criterion: Floats  # [criteria, G]
    wins: Floats | None  # [criteria, places, places]
    lineup: Lineup

    @property
    def total(self) -> Floats:
        """reward(i) = the sum of w_m R_m(i). No matrix product, whose rounding can differ between equal columns."""
        total: Floats = np.clip((self.weights[:, None] * self.by_criterion).sum(axis=0), 0, 1)
        return total

    def matrix(self) -> list[list[float]] | None:
        if self.wins is None:
            return None
        places = self.lineup.places
        rows: list[list[float]] = np.tensordot(self.weights, self.wins, 1)[np.ix_(places, places)].round(4).tolist()
        return rows


def advantages(rewards: Floats) -> Floats:
    """Dr. GRPO's: no division by the deviation. Equal rewards give exactly 0, and the order does not matter."""
    above_lowest: Floats = rewards - rewards.min()
    return above_lowest - fmean(above_lowest)


async def play(mode: Mode, lineup: Lineup, panel: Panel, weights: Floats, settings: RunSettings, seed: int) -> Rewards:
    size, hard = len(lineup.distinct), settings.verdicts == "hard"
    if mode == "absolute":
        scores = await panel.rate() if size else np.empty((0, len(weights)))
        return Rewards(weights, lineup.scores(scores), None, lineup)
    if mode == "swiss" and size > 1:
        judged = await swiss(size, weights, panel.compare, seed=seed, rounds=settings.swiss_rounds, hard=hard)
    else:
        judged = await round_robin(size, panel.compare, hard=hard)
    wins = lineup.wins(judged)
    return Rewards(weights, lineup.win_rates(wins), wins, lineup)
