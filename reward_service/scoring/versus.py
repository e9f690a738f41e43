"""How a scored group's rollouts fare against others of the same prompt, which may have been stored long ago."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import JsonValue, TypeAdapter

from rcrl_client.digest import digest
from rcrl_client.schemas import Group, RunSettings

from ..curriculum.step_criteria import StepCriteria
from ..curriculum.weights import ActiveCriterion, wordings
from ..errors import ServiceError
from ..judge.base import Judge, TooLong
from ..judge.rollout import Rollout, Task, Turn
from .group import ScoredGroup, seed_of
from .guard import Guard
from .reading import read_group
from .round_robin import both_orders
from .verdicts import CriterionVerdicts

OVERALL = ActiveCriterion("overall", "is of higher quality overall", 1.0)
MAX_ROLLOUTS = 8
OPPONENTS_PER_ROLLOUT = 2

_TURNS = TypeAdapter(tuple[Turn, ...])


@dataclass(frozen=True)
class Probe:
    """All of a group that a comparison needs. It has no rewards, so one that failed can be repeated alone."""

    step: int
    task: Task
    rollouts: Sequence[Rollout]
    criteria: Sequence[ActiveCriterion]

    @classmethod
    def of(cls, scored: ScoredGroup) -> Self:
        return cls(scored.result.step, scored.task, scored.rollouts, scored.criteria)

    @classmethod
    def read(cls, group: Group, criteria: StepCriteria, options: RunSettings) -> Self:
        task, rollouts = read_group(group, options.reasoning)
        return cls(criteria.step, task, rollouts, criteria.active(seed_of(task, rollouts, criteria.step)))


@dataclass(frozen=True)
class WinRates:
    overall: float
    criteria: dict[str, float]
    sample_size: int
    verdicts: int


def fair_sample(rollouts: Sequence[Rollout], count: int) -> list[Rollout]:
    """Never by reward or position. Each copy has a draw of its own, or empty rollouts would be all in or all out."""
    ordered = sorted(((digest(as_json(rollout)), rollout) for rollout in rollouts), key=lambda pair: pair[0])
    seed = digest([key for key, _ in ordered])
    return [ordered[place][1] for place in sorted(range(len(ordered)), key=lambda place: digest(seed, place))[:count]]


def as_json(rollout: Rollout) -> JsonValue:
    stored: JsonValue = rollout.text if rollout.is_plain else _TURNS.dump_python(rollout.turns, mode="json")
    return stored


@dataclass(frozen=True)
class Versus:
    judge: Judge

    async def win_rates(
        self, probe: Probe, opponents: Sequence[JsonValue], options: RunSettings, *, flattened: bool
    ) -> WinRates:
        """`opponents` are from `as_json`. If they were `flattened` to text, so are the rollouts: like meets like."""
        rollouts = fair_sample(probe.rollouts, MAX_ROLLOUTS)
        both = [*rollouts, *map(_from_json, opponents)]
        if flattened:
            both = [Rollout.plain(rollout.text) for rollout in both]
        # The opponents have none of the caller's scores.
        asked = [OVERALL, *(criterion for criterion in probe.criteria if not criterion.score)]
        # A second judge that the guard does not protect gives a curve all the same, and `GET /judge` says so.
        guard = Guard(self.judge, probe.task, False if options.guard is False else None)
        try:
            case = await guard.prepare(both, both, wordings(asked), paired=True, truncate=options.truncate)
            distinct, size = guard.distinct, len(guard.distinct.shown)
            new, old = np.split(np.array(distinct.places), [len(rollouts)])
            each = min(OPPONENTS_PER_ROLLOUT, len(old))
            first, second = np.repeat(new, each), np.resize(old, len(new) * each)
            met = zip(first.tolist(), second.tolist(), strict=True)
            pairs = [(a, b) for a, b in met if a != b and max(a, b) < size]
            verdicts = CriterionVerdicts(case, asked, guard)
            wins = await both_orders(size, pairs, verdicts.compare, hard=options.verdicts == "hard")
        except TooLong as error:
            raise ServiceError("rollout_too_long", str(error)) from None
        overall, *by_criterion = distinct.padded(wins)[:, first, second].mean(axis=1).tolist()
        usage = verdicts.usage(0)
        return WinRates(
            overall=overall,
            criteria={criterion.name: rate for criterion, rate in zip(asked[1:], by_criterion, strict=True)},
            # Comparisons that share a rollout are not independent, so the smaller side sets it.
            sample_size=min(len(new), len(old)),
            verdicts=usage.verdicts + usage.guard_verdicts,
        )


def _from_json(stored: JsonValue) -> Rollout:
    return Rollout.plain(stored) if isinstance(stored, str) else Rollout(_TURNS.validate_python(stored))
