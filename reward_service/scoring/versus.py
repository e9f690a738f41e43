"""How a scored group's rollouts fare against others of the same prompt, which may have been stored long ago."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue, TypeAdapter

from rcrl_client.digest import digest
from rcrl_client.schemas import RunSettings

from ..curriculum.weights import ActiveCriterion, wordings
from ..errors import ServiceError
from ..judge.base import Judge, TooLong
from ..judge.rollout import Rollout, Turn
from .distinct import DistinctRollouts
from .group import ScoredGroup
from .round_robin import both_orders
from .verdicts import CriterionVerdicts

OVERALL = ActiveCriterion("overall", "is of higher quality overall", 1.0)
MAX_ROLLOUTS = 8
OPPONENTS_PER_ROLLOUT = 2

_TURNS = TypeAdapter(tuple[Turn, ...])


@dataclass(frozen=True)
class WinRates:
    overall: float
    criteria: dict[str, float]
    sample_size: int
    verdicts: int


def fair_sample(rollouts: Sequence[Rollout], count: int) -> list[Rollout]:
    """Chosen by digest, and never by reward or position."""
    return sorted(rollouts, key=lambda rollout: digest(as_json(rollout)))[:count]


def as_json(rollout: Rollout) -> JsonValue:
    stored: JsonValue = rollout.text if rollout.is_plain else _TURNS.dump_python(rollout.turns, mode="json")
    return stored


@dataclass(frozen=True)
class Versus:
    judge: Judge

    async def win_rates(
        self, scored: ScoredGroup, opponents: Sequence[JsonValue], options: RunSettings, *, flattened: bool
    ) -> WinRates:
        """`opponents` are from `as_json`. If they were `flattened` to text, so are the rollouts: like meets like."""
        rollouts = fair_sample(scored.rollouts, MAX_ROLLOUTS)
        both = [*rollouts, *map(_from_json, opponents)]
        if flattened:
            both = [Rollout.plain(rollout.text) for rollout in both]
        distinct = DistinctRollouts(both, both)
        new, old = np.split(np.array(distinct.places), [len(rollouts)])
        each = min(OPPONENTS_PER_ROLLOUT, len(old))
        first, second = np.repeat(new, each), np.resize(old, len(new) * each)
        size = len(distinct.shown)
        pairs = [(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True) if a != b and max(a, b) < size]
        # The opponents have none of the caller's scores.
        asked = [OVERALL, *(criterion for criterion in scored.criteria if not criterion.score)]
        try:
            case = await self.judge.prepare(
                scored.task, distinct.shown, wordings(asked), paired=True, truncate=options.truncate
            )
            verdicts = CriterionVerdicts(case, asked)
            wins = await both_orders(size, pairs, verdicts.compare, hard=options.verdicts == "hard")
        except TooLong as error:
            raise ServiceError("rollout_too_long", str(error)) from None
        overall, *by_criterion = distinct.padded(wins)[:, first, second].mean(axis=1).tolist()
        return WinRates(
            overall=overall,
            criteria={criterion.name: rate for criterion, rate in zip(asked[1:], by_criterion, strict=True)},
            # Comparisons that share a rollout are not independent, so the smaller side sets it.
            sample_size=min(len(new), len(old)),
            verdicts=verdicts.usage(0).verdicts,
        )


def _from_json(stored: JsonValue) -> Rollout:
    return Rollout.plain(stored) if isinstance(stored, str) else Rollout(_TURNS.validate_python(stored))
