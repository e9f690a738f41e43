"""What the curriculum asks of a group at one step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rcrl_client.schemas import Criterion, Stage

from .pacing import Boundaries
from .plan import Plan
from .weights import ActiveCriterion, for_group, weigh, whole_rubric


@dataclass(frozen=True)
class StepCriteria:
    step: int
    stage: Stage
    # Of every stage. A group that fits the judge under these, and has their scores, is not refused at a later one.
    ever_used: Sequence[ActiveCriterion]
    active: Callable[[str], Sequence[ActiveCriterion]]  # given the group's seed, as a large rubric is sampled


def criteria_at(
    plan: Plan, own: Sequence[Criterion] | None, step: int | None, stage: int | None = None
) -> StepCriteria:
    """A group's `own` criteria replace the plan's. With no `step` there is no curriculum, but the whole rubric.

    `stage` defaults to that of a run that nobody has held or advanced.
    """
    whole = weigh(own) if own else whole_rubric(plan)
    if own or step is None:
        return StepCriteria(step or 0, Stage(index=0, count=1), whole, lambda _: whole)
    count = plan.stage_count
    index = min(Boundaries().stage(plan, step) if stage is None else stage, count - 1)
    return StepCriteria(step, Stage(index=index, count=count), whole, partial(for_group, plan, index, step))
