"""Runs: their settings, their state and what an operator can do to them."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, Tag, field_validator, model_validator

from .base import Input, Name, Output, Step, StepCount
from .group import Alert, Mode, Stage
from .limits import MAX_CRITERIA, MAX_ROLLOUTS
from .messages import text_or_list
from .reasoning import Reasoning
from .rubric import Criteria

RubricChoice = Annotated[
    Annotated[str, Field(max_length=200), Tag("<text>")] | Annotated[Criteria, Tag("<list>")],
    text_or_list("the name of a built-in rubric or a list of criteria"),
]


class RunSettings(Input):
    """All of these but `keep_rollouts` define the reward, and are fixed once the run has scored."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"rubric": "health", "mode": "swiss"}]})

    rubric: RubricChoice = "creative_writing"
    steps_per_stage: StepCount | None = Field(None, description="Defaults to the rubric's: 50 for `health`, else 100.")
    mode: Mode = "pairwise"
    verdicts: Literal["soft", "hard"] = "soft"
    reasoning: Reasoning = "tagged"
    groups_per_step: StepCount | None = Field(None, description="Count steps for a trainer that sends none.")
    swiss_rounds: Annotated[int, Field(ge=2, le=2 * MAX_ROLLOUTS)] | None = Field(
        None, description="Defaults to ceil(log2 G) + 1."
    )
    schedule: Literal["curriculum", "all", "joint"] = Field(
        "curriculum",
        description="`all` is the whole rubric from step 0; `joint` is the same in one verdict for all criteria.",
    )
    weights: Literal["newest_half", "equal"] = Field("newest_half", description="How a curriculum shares the weight.")
    shuffle_seed: Annotated[int, Field(ge=0, lt=2**63)] | None = Field(None, description="Shuffle the criteria.")
    dropout: float = Field(0.0, ge=0, lt=1, description="The chance that a criterion is left out of a step.")
    criteria_per_group: Annotated[int, Field(ge=2, le=MAX_CRITERIA)] | None = Field(
        None, description="Judge the newest criterion and a sample of earlier ones, this many in all."
    )
    pacing: Literal["fixed", "adaptive"] = "fixed"
    min_steps_per_stage: StepCount | None = Field(None, description="Adaptive. Defaults to 0.3 `steps_per_stage`.")
    max_steps_per_stage: StepCount | None = Field(None, description="Adaptive. Defaults to 3 `steps_per_stage`.")
    truncate: bool = Field(False, description="Cut rollouts that exceed the judge's context. Otherwise they lose.")
    unfinished: Literal["judge", "lose"] = Field(
        "judge", description="`lose` makes a rollout that a group marks as unfinished lose to every finished one."
    )
    guard: bool | None = Field(
        None, description="Make talking to the judge cost. Unset, it is on if it protects the judge; true insists."
    )
    keep_rollouts: bool = Field(True, description="False stores no text, and so gives no progress curve.")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.pacing == "adaptive" and self.schedule != "curriculum":
            raise ValueError("pacing: `adaptive` needs `schedule: curriculum`")
        if self.pacing == "adaptive" and not self.keep_rollouts:
            raise ValueError("pacing: `adaptive` needs probes, which need `keep_rollouts: true`")
        if self.pacing == "fixed" and (self.min_steps_per_stage or self.max_steps_per_stage):
            raise ValueError("min_steps_per_stage and max_steps_per_stage need `pacing: adaptive`")
        if self.schedule == "joint" and self.criteria_per_group:
            raise ValueError("criteria_per_group: `schedule: joint` already takes one verdict a view")
        return self


class CriterionWeight(Output):
    name: str
    description: str
    weight: float = Field(description="At the latest step, before any dropout or sampling. 0 until its stage opens.")
    score: str | None = Field(None, description="The caller's score that it ranks by. Null if it is judged.")
    required: bool = False


class Amendment(Input):
    """A change to a run's reward, made on purpose. One that changes nothing is not recorded, so it can be repeated."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"adopt_judge": True}]})

    rubric: RubricChoice | None = Field(
        None, description="The whole rubric: the run's criteria in their order, reworded or not, then any new ones."
    )
    adopt_judge: bool = Field(
        False, description="Go on under the judge and prompt that the service has now. Implied with no `rubric`."
    )


class AmendmentRecord(Output):
    step: int = Field(description="The first training step under the amended reward.")
    changes: list[str] = Field(description="One sentence for each, with the wording or judge before and after.")
    fingerprint: str = Field(description="The run's, from then on.")


class Run(Output):
    name: str
    fingerprint: str
    settings: RunSettings = Field(description="With the defaults for steps filled in.")
    judge: str = Field(description="The judge model.")
    guarded: bool = Field(False, description="Whether the guard is on, and protects this judge.")
    latest_step: int | None = Field(description="Of the last training group. Null before the first.")
    groups: int = Field(description="Distinct training groups scored.")
    used: bool = Field(True, description="False until a trainer starts it or a group is recorded.")
    next_step: int | None = Field(description="With `groups_per_step`, the step that the next group will get.")
    stage: Stage
    boundaries: list[int] = Field(description="The first step of each stage after the first, as far as is settled.")
    held: bool
    shortest_stage: int = Field(1, description="The fewest steps that a stage lasts, unless an operator ends it.")
    verdicts_per_view: int = Field(1, description="The most that any stage asks of the judge.")
    criteria: list[CriterionWeight] = Field(description="The whole rubric, in curriculum order.")
    alerts: list[Alert] = Field(description="Those that are open.")
    amendments: list[AmendmentRecord] = Field([], description="Oldest first.")

    @field_validator("settings", mode="before")
    @classmethod
    def _known_settings(cls, value: Any) -> Any:
        """A newer service may have more."""
        return (
            {key: value[key] for key in value.keys() & RunSettings.model_fields} if isinstance(value, dict) else value
        )


class StageAction(Input):
    action: Literal["hold", "release", "advance"]


class Start(Input):
    """A trainer takes the run. Any earlier trainer gets 409 from then on."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"trainer": "a-random-id", "step": 0}]})

    trainer: Annotated[Name, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = Field(
        description="A random id, new for each start. Repeating a start with the same one changes nothing."
    )
    step: Step = Field(0, description="The step that training begins or resumes at.")
    settings: RunSettings | None = Field(None, description="As for `PUT`. With none, the run keeps its own.")
    overwrite: bool = Field(False, description="At step 0, erase whatever the run holds.")
    groups_per_episode: StepCount | None = Field(
        None, description="With `groups_per_step`: an episode's last step ends after this many, even if it is short."
    )
    dry_run: bool = Field(False, description="Return the run as it would be, and change nothing.")


class Rewind(Input):
    step: Step = Field(description="The step that training resumes at.")
