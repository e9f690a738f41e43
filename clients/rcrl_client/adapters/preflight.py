"""What can be known about a training before its first step is paid for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic import ValidationError

from ..errors import InvalidRequest, TrainingStopped
from ..schemas import JudgeInfo, Reasoning, Result, Rubric, Run, explain
from ..schemas.limits import MAX_ROLLOUTS
from .text import own_criteria

ROWS_CHECKED = 1000
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class Plan:
    """A training, as its trainer's config describes it. Lengths are in the policy's tokens."""

    group_size: int
    reasoning: Reasoning
    prompt_tokens: int = 0
    rollout_tokens: int = 0
    steps: int | None = None
    own_criteria: bool = False
    groups_per_step: int | None = None
    stop_dividing: str | None = None  # The setting to change, if the trainer divides by the group's deviation.
    collective_timeout: float | None = None  # Seconds, if other ranks wait while one scores.


def check_group_size(size: int) -> None:
    if not 2 <= size <= MAX_ROLLOUTS:
        raise TrainingStopped(
            f"the trainer samples {size} rollout(s) a prompt, but an advantage needs a group of 2 to {MAX_ROLLOUTS}; "
            "8 is usual",
            "group_size",
        )


def check_rows(rows: Iterable[Mapping[str, Any]], criteria_column: str | None, *other_columns: str) -> None:
    for number, row in enumerate(islice(rows, ROWS_CHECKED), 1):
        for column in filter(None, (criteria_column, *other_columns)):
            if column not in row:
                raise TrainingStopped(f"a dataset has no column {column!r}", "no_column")
        try:
            if criteria_column and (criteria := own_criteria(row[criteria_column])) is not None:
                Rubric(criteria=criteria)
        except (ValidationError, InvalidRequest) as error:
            fault = explain(error) if isinstance(error, ValidationError) else error
            raise TrainingStopped(f"column {criteria_column!r}, row {number}: {fault}", "bad_criteria") from None


def check_lengths(plan: Plan, run: Run, judge: JudgeInfo) -> None:
    if judge.context_length is None or run.settings.truncate:
        return
    shown = 1 if run.settings.mode == "absolute" else 2
    wordings = [len(criterion.description) for criterion in run.criteria]
    criterion = (sum if run.settings.schedule == "joint" else max)(wordings) // _CHARS_PER_TOKEN
    rest = plan.prompt_tokens + judge.overhead_tokens + criterion
    if rest + shown * plan.rollout_tokens > judge.context_length:
        raise TrainingStopped(
            f"{shown} rollout(s) of {plan.rollout_tokens} tokens, a prompt of {plan.prompt_tokens} and "
            f"{judge.overhead_tokens + criterion} of instructions exceed the judge's context of "
            f"{judge.context_length}. Limit rollouts to {max(0, (judge.context_length - rest) // shown)} tokens, "
            "serve a judge with a longer context, or set the run's `truncate`",
            "too_long",
        )


def cautions(plan: Plan, run: Run) -> Iterator[str]:
    if plan.steps and run.settings.schedule == "curriculum" and not plan.own_criteria:
        count = len(run.criteria)
        reached = (plan.steps - 1) // (run.settings.steps_per_stage or 1) + 1
        if count > 1 and 2 * reached <= count:
            yield (
                f"{plan.steps} steps reach only {reached} of the rubric's {count} criteria; "
                f"steps_per_stage={max(1, plan.steps // count)} would reach {min(count, plan.steps)}"
            )
    if plan.stop_dividing:
        yield (
            "the trainer divides advantages by the group's deviation, which makes near-ties count as much as "
            f"clear wins; set {plan.stop_dividing}"
        )


def timeout_caution(plan: Plan, run: Run, first_batch: Sequence[Result], seconds: float) -> Iterator[str]:
    """Scale the first batch's time by the criteria still to come. Shared prefixes make this an upper estimate."""
    if plan.collective_timeout is None or not first_batch:
        return
    if run.settings.schedule == "curriculum" and not plan.own_criteria:
        last = min(len(run.criteria), run.settings.criteria_per_group or len(run.criteria))
        seconds *= last / max(len(result.criteria) for result in first_batch)
    if seconds > plan.collective_timeout:
        yield (
            f"at the last stage a batch may take {seconds:.0f} s to score, and the other ranks give up after "
            f"{plan.collective_timeout:g} s; raise `ddp_timeout`, or set the run's `mode: swiss`"
        )
