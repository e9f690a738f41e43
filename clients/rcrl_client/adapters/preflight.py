"""What can be known about a training before its first step is paid for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import TrainingStopped
from ..schemas import JudgeInfo, Result, Run
from ..schemas.limits import MAX_BODY_BYTES, MAX_ROLLOUTS, too_many_verdicts
from .guard import ROUNDING_NOISE

CHARS_PER_TOKEN = 4
_BYTES_PER_TOKEN = 6  # In JSON, with room for other scripts and for escapes.


@dataclass(frozen=True)
class TrainingShape:
    """A training, as its trainer's config describes it. Lengths are in the policy's tokens."""

    group_size: int
    prompt_tokens: int = 0
    rollout_tokens: int = 0
    known_tokens: int = 0  # Of the longest reference and tools.
    steps: int | None = None
    own_criteria: bool = False
    own_verdicts_per_view: int = 0  # Of the row with the most criteria.
    steps_per_batch: int = 1  # The most steps from one batch of rollouts to the next.
    groups_per_step: int | None = None
    groups_per_episode: int | None = None
    divides: bool = False  # Whether advantages are divided by a deviation, of their group or of their batch.
    stop_dividing: str | None = None  # The setting to change, if the trainer divides by the group's deviation.
    collective_timeout: float | None = None  # Seconds, if other ranks wait while one scores.


def check_group_size(size: int) -> None:
    if not 2 <= size <= MAX_ROLLOUTS:
        raise TrainingStopped(
            f"the trainer samples {size} rollout(s) a prompt, but an advantage needs a group of 2 to {MAX_ROLLOUTS}; "
            "8 is usual",
            "group_size",
        )


def check_run(shape: TrainingShape, run: Run, judge: JudgeInfo) -> None:
    """What would otherwise fail at a later stage, or once rollouts have grown."""
    _check_lengths(shape, run, judge)
    size, settings = shape.group_size, run.settings
    per_view = shape.own_verdicts_per_view or run.verdicts_per_view
    if fault := too_many_verdicts(size, per_view, settings.mode, settings.swiss_rounds):
        raise TrainingStopped(fault, "too_many_verdicts")
    room = MAX_BODY_BYTES // _BYTES_PER_TOKEN - shape.prompt_tokens - shape.known_tokens
    if size * shape.rollout_tokens > room:
        raise TrainingStopped(
            f"{size} rollouts of {shape.rollout_tokens} tokens may exceed the {MAX_BODY_BYTES // 2**20} MiB that a "
            f"group can have. Limit rollouts to {max(0, room // size)} tokens, or sample fewer for each prompt",
            "too_large",
        )
    if run.stage.count > 1 and not shape.own_criteria and shape.steps_per_batch > run.shortest_stage:
        setting = "min_steps_per_stage" if settings.pacing == "adaptive" else "steps_per_stage"
        raise TrainingStopped(
            f"one batch of rollouts serves {shape.steps_per_batch} steps, and a stage can last "
            f"{run.shortest_stage}, so whole stages would be skipped. Set {setting} to {shape.steps_per_batch} or "
            "more, or generate more often (steps_per_generation, generation_batch_size, num_iterations)",
            "skips_stages",
        )


def _check_lengths(shape: TrainingShape, run: Run, judge: JudgeInfo) -> None:
    if judge.context_length is None or run.settings.truncate:
        return
    shown = 1 if run.settings.mode == "absolute" else 2
    wordings = [len(criterion.description) for criterion in run.criteria if not criterion.score] or [0]
    criterion = (sum if run.settings.schedule == "joint" else max)(wordings) // CHARS_PER_TOKEN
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
    if not run.guarded and run.settings.guard is not False:
        yield f"the guard does not protect {run.judge}, so the policy can win by praising itself or pleading"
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
            "the trainer divides advantages by their deviation, which makes close groups count as much as "
            f"clear wins, so rewards within {ROUNDING_NOISE} of each other are tied; set {shape.stop_dividing}"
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
