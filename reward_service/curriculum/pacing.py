"""Where the stages begin."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict

from .peak import ProbeSummary, has_peaked
from .plan import Plan

STEPS_THAT_CONFIRM_A_LEAP = 3


class Boundaries(BaseModel):
    """The stage of every step up to `frontier` is settled; only a rewind changes it.

    Beyond the frontier a stage lasts the plan's `max_steps`, unless the run is held or a stage is opened early.
    """

    model_config = ConfigDict(frozen=True)

    starts: tuple[int, ...] = ()  # the first step of each stage after the first
    frontier: int = -1  # the highest step scored
    held: bool = False

    @property
    def opened_at(self) -> int:
        return self.starts[-1] if self.starts else 0

    @property
    def first_probe_step(self) -> int:
        """The probe that ended the last stage, one step before this one opened, is where this one starts from."""
        return self.opened_at - 1

    def stage(self, plan: Plan, step: int) -> int:
        """With nothing held or opened early this is the method's min(K, t // n + 1) - 1."""
        return bisect_right(self.reaching(plan, step).starts, step)

    def reaching(self, plan: Plan, step: int) -> Self:
        """Settle every step up to `step`."""
        if step <= self.frontier:
            return self
        due = range(max(self.opened_at + plan.max_steps, self.frontier + 1), step + 1, plan.max_steps)
        opening = () if self.held else tuple(due[: plan.stage_count - 1 - len(self.starts)])
        return self.model_copy(update={"starts": self.starts + opening, "frontier": step})

    def at_last_stage(self, plan: Plan) -> bool:
        return len(self.starts) == plan.stage_count - 1

    def advanced(self, plan: Plan) -> Self:
        """Open the next stage at the first unscored step, unless one already opens there."""
        if self.at_last_stage(plan) or self.frontier + 1 in self.starts:
            return self
        return self.model_copy(update={"starts": (*self.starts, self.frontier + 1)})

    def may_adapt(self, plan: Plan) -> bool:
        """Whether probes are allowed to end the stage at the first unscored step."""
        waited = self.frontier + 1 - self.opened_at >= plan.min_steps
        return plan.settings.pacing == "adaptive" and waited and not self.held and not self.at_last_stage(plan)

    def adapted(self, plan: Plan, probes: Sequence[ProbeSummary]) -> Self:
        of_stage = [probe for probe in probes if probe.step >= self.first_probe_step]
        return self.advanced(plan) if self.may_adapt(plan) and has_peaked(of_stage, plan.usual_steps) else self

    def rewound(self, plan: Plan, step: int) -> Self:
        """As things stood when `step` was about to be scored. A step ahead of the frontier is reached instead."""
        starts = tuple(start for start in self.reaching(plan, step - 1).starts if start <= step)
        return self.model_copy(update={"starts": starts, "frontier": step - 1})

    def is_leap(self, plan: Plan, step: int) -> bool:
        """Whether reaching `step` passes over more steps than the shortest stage has."""
        return step - self.frontier - 1 > plan.min_steps


class Leap(BaseModel):
    """A training group far ahead of the others may be a stray. The next few steps show whether it was."""

    model_config = ConfigDict(frozen=True)

    before: Boundaries
    steps_after: int = 0

    def changed(self, change: Callable[[Boundaries], Boundaries]) -> Self:
        return self.model_copy(update={"before": change(self.before)})


def minding_leaps(plan: Plan, now: Boundaries, leap: Leap | None, step: int) -> tuple[Boundaries, Leap | None]:
    """The boundaries for a training group at `step` to go on from, and the leap that is then in doubt."""
    if leap is None:
        return now, Leap(before=now) if now.is_leap(plan, step) else None
    if leap.before.frontier < step and not leap.before.is_leap(plan, step):
        return leap.before, None
    after = leap.steps_after + (step > now.frontier)
    return now, Leap(before=leap.before, steps_after=after) if after < STEPS_THAT_CONFIRM_A_LEAP else None
