"""A group to score, and its result."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from .base import Input, Output, RunName, Step, explain
from .failures import Failure, Problem
from .limits import MAX_GROUPS, MAX_ROLLOUTS
from .messages import Completion, TextOrChat
from .rubric import Criteria

Mode = Literal["pairwise", "swiss", "absolute"]
Split = Literal["train", "eval"]

_EXAMPLE: dict[str, Any] = {
    "prompt": "Write a two-sentence story about a lighthouse.",
    "completions": [
        "The lamp failed at midnight. Ines climbed up with a candle and held it until dawn.",
        "A lighthouse is a tall thing. It is tall.",
    ],
    "step": 120,
}


class Group(Input):
    """The rollouts for one prompt."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    prompt: TextOrChat
    completions: list[Completion] = Field(min_length=1, max_length=MAX_ROLLOUTS)
    step: Step | None = Field(None, description="The 0-based optimiser step. Optional with `groups_per_step`.")
    run: RunName = "default"
    fingerprint: Annotated[str, Field(max_length=200)] | None = Field(None, description="From `PUT /runs/{run}`.")
    id: Annotated[str, Field(min_length=1, max_length=256)] | None = Field(
        None, description="Tells a retry from a new group. Without it, the content does."
    )
    split: Split = Field("train", description="`eval` is scored but never counted as training.")
    mode: Mode | None = Field(None, description="Defaults to the run's.")
    criteria: Criteria | None = Field(None, description="This prompt's own rubric, which replaces the curriculum.")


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
    """The cost of the rewards' verdicts."""

    views: int
    verdicts: int
    prompt_tokens: int = Field(description="The sum of the verdicts' whole prompts.")
    computed_tokens: int | None = Field(description="What the engine ran, or null if it cannot say.")
    seconds: float


class Diagnostics(Output):
    """Each is null where this group gives no evidence for it."""

    slot_bias: float | None = Field(description="Mean log-odds for the first slot.")
    order_agreement: float | None = Field(description="Share of pairs whose two orders name the same winner.")
    label_mass: float | None = Field(description="Mean probability that the judge put on the labels.")
    length_correlation: float | None = Field(description="Of reward with length in characters.")


class Progress(Output):
    """How an `eval` group fares against the same prompt's rollouts from step 0."""

    win_rate: float | None = Field(None, description="On overall quality. Null with a `reason`.")
    interval: tuple[float, float] | None = Field(None, description="95%, for this prompt alone.")
    criteria: dict[str, float] = Field({}, description="The win rate under each criterion.")
    verdicts: int = Field(0, description="The judge work that this took.")
    reason: str | None = None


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
    truncated: list[int] = Field([], description="Positions of the rollouts that were cut to fit the judge.")
    progress: Progress | None = Field(None, description="For `eval` groups.")
    alerts: list[Alert] = Field([], description="The run's open alerts.")


class Results(Output):
    results: list[Result | Failure]
