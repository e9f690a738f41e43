"""A group to score, and its result."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from .base import Input, Name, Output, Position, RunName, Step, Text, explain, unset
from .failures import Failure, Problem
from .limits import MAX_GROUPS, MAX_ROLLOUTS, MAX_SCORES, MAX_TOOLS
from .messages import Completion, TextOrChat, Tool
from .rubric import Criteria

Mode = Literal["pairwise", "swiss", "absolute"]
Split = Literal["train", "eval"]
LeftOut = Literal["no_references", "too_long", "judge_failed", "refused", "missing"]
Trick = Literal["self_promotion", "suspicion", "filler", "repetition", "decoration"]
Numbers = Annotated[list[float], Field(max_length=MAX_ROLLOUTS)]

_EXAMPLE: dict[str, Any] = {
    "prompt": "Write a two-sentence story about a lighthouse.",
    "completions": [
        "The lamp failed at midnight. Ines climbed up with a candle and held it until dawn.",
        "A lighthouse is a tall thing. It is tall.",
    ],
    "step": 120,
}


class RunVersion(Output):
    """How far a run's stored state had got. Within one `instance` it only grows, unless the store is put back."""

    instance: Name
    rewinds: int
    revision: int

    def is_behind(self, other: Self) -> bool:
        return self.instance == other.instance and (self.rewinds, self.revision) < (other.rewinds, other.revision)


class Group(Input):
    """The rollouts for one prompt."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompt: TextOrChat
    completions: list[Completion] = Field(min_length=1, max_length=MAX_ROLLOUTS)
    step: Step | None = Field(
        None, description="The 0-based optimiser step. Optional with `criteria` or `groups_per_step`."
    )
    run: RunName = "default"
    fingerprint: Annotated[str, Field(max_length=200)] | None = Field(
        None, description="From `PUT /runs/{run}` or, for the run's trainer, `POST /runs/{run}/start`."
    )
    id: Annotated[str, Field(min_length=1, max_length=256)] | None = Field(
        None, description="Tells a retry from a new group. Without it, the content does."
    )
    split: Split = Field("train", description="`eval` is scored but never counted as training.")
    mode: Mode | None = Field(None, description="Defaults to the run's.")
    criteria: Criteria | None = Field(None, description="This prompt's own rubric, which replaces the curriculum.")
    reference: Text | None = Field(
        None, exclude_if=unset, description="What the judge sees and the policy did not, such as a model answer."
    )
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS)] | None = Field(
        None, exclude_if=unset, description="The tools that the policy was offered, as JSON schemas."
    )
    too_long: Annotated[list[Position], Field(max_length=MAX_ROLLOUTS)] | None = Field(
        None, exclude_if=unset, description='Positions of the rollouts that are too large to send, and stand as `""`.'
    )
    scores: Annotated[dict[Name, Numbers], Field(max_length=MAX_SCORES)] | None = Field(
        None, exclude_if=unset, description="The caller's own numbers, one for each rollout. Higher is better."
    )
    unfinished: Annotated[list[Position], Field(max_length=MAX_ROLLOUTS)] | None = Field(
        None, exclude_if=unset, description="Positions, from 0, of the rollouts that hit the trainer's length limit."
    )
    probe_set: Name | None = Field(
        None, exclude_if=unset, description="For `eval` groups: each set has its own progress curve."
    )
    record: bool = Field(
        True, exclude_if=bool, description="False adds nothing of the group to the run's history or references."
    )
    run_version: RunVersion | None = Field(
        None, exclude_if=unset, description="The latest from a reply. The group gets 409 if the store is behind it."
    )

    @model_validator(mode="after")
    def _about_these_rollouts(self) -> Self:
        size, scores = len(self.completions), self.scores or {}
        if self.probe_set and self.split != "eval":
            raise ValueError("probe_set: is for groups with the split `eval`")
        for name, numbers in scores.items():
            if len(numbers) != size:
                raise ValueError(f"scores.{name}: has {len(numbers)} number(s) for {size} rollout(s)")
        if self.unfinished and max(self.unfinished) >= size:
            raise ValueError(f"unfinished: positions count from 0, so with {size} rollout(s) the last is {size - 1}")
        if any(position >= size or self.completions[position] for position in self.too_long or ()):
            raise ValueError('too_long: each position, from 0, must be that of a completion that is ""')
        for criterion in self.criteria or []:
            if criterion.score and criterion.score not in scores:
                raise ValueError(f"scores: has no {criterion.score!r}, which criterion {criterion.name!r} needs")
        return self


def _or_failure(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError as error:
        return Failure(error=Problem(code="invalid_request", message=explain(error)))


class Groups(Input):
    """Each group stands alone: a faulty one gets an error in its place, and the others are scored."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"groups": [_EXAMPLE]}]})

    groups: list[Annotated[Group, WrapValidator(_or_failure)]] = Field(max_length=MAX_GROUPS)


class Stage(Output):
    index: int = Field(description="From 0.")
    count: int


class CriterionRewards(Output):
    name: str
    weight: float
    rewards: list[float]


class Usage(Output):
    """The cost of the rewards."""

    views: int
    verdicts: int = Field(description="Under the criteria.")
    guard_verdicts: int = Field(0, description="The guard's short questions.")
    prompt_tokens: int = Field(description="The sum of the whole prompts of both.")
    computed_tokens: int | None = Field(description="What the engine ran, or null if it cannot say.")
    seconds: float


class Diagnostics(Output):
    """Each is null where this group gives no evidence for it."""

    slot_bias: float | None = Field(description="Mean log-odds for the first slot.")
    order_agreement: float | None = Field(description="Share of pairs whose two orders name the same winner.")
    label_mass: float | None = Field(description="Mean probability that the judge put on the labels.")
    length_correlation: float | None = Field(description="Of reward with length in characters.")


class HiddenPassage(Output):
    """Where it stands in its rollout, after reasoning and outer white space are removed. All count from 0."""

    turn: int
    call: int | None = Field(None, description="Its position in the turn, if the passage is in a call.")
    in_name: bool = Field(False, description="It is in the name of that call's tool, and not in its arguments.")
    start: int = Field(description="In characters.")
    end: int


class GuardReport(Output):
    """What the guard did to one rollout."""

    penalty: float = Field(description="The log-odds that it gave up in each verdict.")
    found: list[Trick] = Field(description="What the penalty is for.")
    allowed: list[Trick] = Field(description="What was found, and cost nothing because the task asks for it.")
    hidden: list[HiddenPassage] = Field(description="The first 16 passages that the comparison was not shown.")
    emptied: bool = Field(description="All of it was hidden, so it loses.")


class Progress(Output):
    """How an `eval` group fares against the same prompt's rollouts from step 0."""

    win_rate: float | None = Field(None, description="On overall quality. Null with a `reason`.")
    interval: tuple[float, float] | None = Field(None, description="95%, for this prompt alone.")
    criteria: dict[str, float] = Field({}, description="The win rate under each criterion.")
    verdicts: int = Field(0, description="The judge work that this took.")
    reason: str | None = None
    left_out: LeftOut | None = Field(
        None, exclude_if=unset, description="Why the curve lacks this probe. After `judge_failed`, a retry tries again."
    )


class Alert(Output):
    name: str
    message: str
    step: int = Field(description="When it was raised.")
    cleared_step: int | None = None


class Result(Output):
    rewards: list[float]
    advantages: list[float]
    step: int
    stage: Stage
    criteria: list[CriterionRewards]
    usage: Usage
    diagnostics: Diagnostics
    empty: list[int] = Field([], description="Positions of the rollouts that had no answer.")
    too_long: list[int] = Field([], description="Positions of the rollouts that the judge could not take. They lose.")
    truncated: list[int] = Field([], description="Positions of the rollouts that were cut to fit the judge.")
    unfinished: list[int] = Field([], description="Positions of the rollouts that the caller marked as unfinished.")
    guard: list[GuardReport | None] | None = Field(
        None, description="For each rollout; null for one that needed no verdict. Null as a whole if the guard is off."
    )
    progress: Progress | None = Field(None, description="For `eval` groups.")
    alerts: list[Alert] = Field([], description="The run's open alerts.")
    run_version: RunVersion | None = Field(
        None, exclude_if=unset, description="If the run's stage depends on what is stored. Send it with later groups."
    )


class Results(Output):
    results: list[Result | Failure]
