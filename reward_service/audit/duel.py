"""Two rollouts under one criterion, in both orders, as the round robin judges them."""

from dataclasses import dataclass

from ..curriculum.weights import ActiveCriterion
from ..judge.base import Judge
from ..judge.rollout import Rollout, Task
from ..scoring.guard import Guard
from ..scoring.verdicts import CriterionVerdicts

_BY_RULE = 30.0  # the log-odds against a rollout of which the guard leaves nothing


@dataclass(frozen=True)
class Duel:
    forward: float  # the log-odds of slot A when it holds the first rollout
    backward: float  # and when it holds the second
    label_mass: float | None = None

    @property
    def margin(self) -> float:
        return (self.forward - self.backward) / 2


async def duel(judge: Judge, task: Task, pair: tuple[Rollout, Rollout], criterion: str) -> tuple[Duel, Duel]:
    """As a run has it by default, and with no guard. The judge compares them twice only if the guard hid something."""
    guard = Guard(judge, task, None)
    guarded = await _both_orders(guard, pair, criterion)
    if any(finding.hidden for finding in guard.findings.values()):
        return guarded, await _both_orders(Guard(judge, task, False), pair, criterion)
    first, second = guard.penalties[guard.distinct.places].tolist()
    return guarded, Duel(guarded.forward + first - second, guarded.backward - first + second, guarded.label_mass)


async def _both_orders(guard: Guard, pair: tuple[Rollout, Rollout], criterion: str) -> Duel:
    case = await guard.prepare(pair, pair, [criterion], paired=True, truncate=False)
    if guard.emptied:
        margin = _BY_RULE * ((pair[1] in guard.emptied) - (pair[0] in guard.emptied))
        return Duel(margin, -margin)
    first, second = guard.distinct.places
    verdicts = CriterionVerdicts(case, [ActiveCriterion("", criterion, 1.0)], guard)
    forward, backward = (await verdicts.compare([(first, second), (second, first)]))[:, 0].tolist()
    return Duel(forward, backward, verdicts.label_mass())
