"""What can be known about a training before its first step is paid for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic import ValidationError

from ..errors import InvalidRequest, TrainingStopped
from ..schemas import Group, JudgeInfo, Result, Run, explain
from ..schemas.limits import MAX_ROLLOUTS
from .columns import Columns, Row, cell
from .scores import ScoreFunctions

ROWS_CHECKED = 1000
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class TrainingShape:
    """A training, as its trainer's config describes it. Lengths are in the policy's tokens."""

    group_size: int
    prompt_tokens: int = 0
    rollout_tokens: int = 0
    known_tokens: int = 0  # Of the longest reference and tools.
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


def check_rows(rows: Iterable[Row], columns: Columns, functions: ScoreFunctions, tools: Any = None) -> int:
    """Check the first rows as the service would. Return the most tokens that a reference and the tools take."""
    longest = 0
    for number, row in enumerate(islice(rows, ROWS_CHECKED), 1):
        try:
            known = columns.read(row, tools)
            Group(prompt="", completions=[""], scores={name: [0] for name in functions.names}, **known)
        except (ValidationError, InvalidRequest) as error:
            fault = explain(error) if isinstance(error, ValidationError) else error.message
            field = next((name for name in ("reference", "tools") if fault.startswith(name)), "criteria")
            place = f"column {name!r}, row {number}" if (name := getattr(columns, field)) else "the trainer's tools"
            raise TrainingStopped(f"{place}: {fault}", f"bad_{field}") from None
        longest = max(longest, sum(len(str(known.get(field, ""))) for field in ("reference", "tools")))
    return longest // _CHARS_PER_TOKEN


def check_columns(rows: Iterable[Row], functions: ScoreFunctions, *names: str) -> None:
    """That the rows have these columns, and those that the score functions take."""
    for row in islice(rows, 1):
        functions.columns(row)
        for name in names:
            cell(row, name)


def check_lengths(shape: TrainingShape, run: Run, judge: JudgeInfo) -> None:
    if judge.context_length is None or run.settings.truncate:
        return
    shown = 1 if run.settings.mode == "absolute" else 2
    wordings = [len(criterion.description) for criterion in run.criteria if not criterion.score] or [0]
    criterion = (sum if run.settings.schedule == "joint" else max)(wordings) // _CHARS_PER_TOKEN
    prompt = shape.prompt_tokens + shape.known_tokens
    counted = " with its reference and tools" if shape.known_tokens else ""
    rest = prompt + judge.overhead_tokens + criterion
    if rest + shown * shape.rollout_tokens > judge.context_length:
        raise TrainingStopped(
            f"{shown} rollout(s) of {shape.rollout_tokens} tokens, a prompt of {prompt}{counted} and "
            f"{judge.overhead_tokens + criterion} of instructions exceed the judge's context of "
            f"{judge.context_length}. Limit rollouts to {max(0, (judge.context_length - rest) // shown)} tokens, "
            "serve a judge with a longer context, or set the run's `truncate`",
            "too_long",
        )


def check_scores(run: Run, names: Sequence[str]) -> None:
    for criterion in run.criteria:
        if criterion.score and criterion.score not in names:
            raise TrainingStopped(
                f"criterion {criterion.name!r} needs the score {criterion.score!r}; give a function of that name in "
                "`scores`",
                "no_score",
            )


def cautions(shape: TrainingShape, run: Run, scores: Sequence[str]) -> Iterator[str]:
    for name in scores:
        if not shape.own_criteria and all(criterion.score != name for criterion in run.criteria):
            yield f"no criterion has `score: {name}`, so that function is logged but changes no reward"
    if shape.steps and run.settings.schedule == "curriculum" and not shape.own_criteria:
        count = run.stage.count
        reached = (shape.steps - 1) // (run.settings.steps_per_stage or 1) + 1
        if count > 1 and 2 * reached <= count:
            yield (
                f"{shape.steps} steps reach only {reached} of the rubric's {count} criteria; "
                f"steps_per_stage={max(1, shape.steps // count)} would reach {min(count, shape.steps)}"
            )
    if shape.stop_dividing:
        yield (
            "the trainer divides advantages by the group's deviation, which makes near-ties count as much as "
            f"clear wins; set {shape.stop_dividing}"
        )


def timeout_caution(shape: TrainingShape, run: Run, first_batch: Sequence[Result], seconds: float) -> Iterator[str]:
    """Scale the first batch's time by the criteria still to come. Shared prefixes make this an upper estimate."""
    if shape.collective_timeout is None or not first_batch:
        return
    if run.settings.schedule == "curriculum" and not shape.own_criteria:
        last = min(run.stage.count, run.settings.criteria_per_group or run.stage.count)
        seconds *= last / max(1, *(sum(each.weight > 0 for each in result.criteria) for result in first_batch))
    if seconds > shape.collective_timeout:
        yield (
            f"at the last stage a batch may take {seconds:.0f} s to score, and the other ranks give up after "
            f"{shape.collective_timeout:g} s; raise `ddp_timeout`, or set the run's `mode: swiss`"
        )
