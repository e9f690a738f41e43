"""What a run remembers."""

from pydantic import Field

from .base import Output
from .group import Alert, CriterionRewards, Split


class StepSummary(Output):
    step: int
    groups: int
    signs: dict[str, float] = Field(description="Signs of gaming and judge diagnostics, as means over the groups.")


class Evaluation(Output):
    """One set of probes at one step."""

    step: int
    probe_set: str | None = None
    left_out: dict[str, int] = Field({}, description="How many of its prompts have no win rate, by the reason.")


class ProgressPoint(Evaluation):
    """Its win rate against the start."""

    win_rate: float
    interval: tuple[float, float] = Field(description="95%, clustered by prompt.")
    prompts: int = Field(description="How many it covers.")
    coverage: str = Field("", description="A digest of those prompts. Points with the same one compare like with like.")
    criteria: dict[str, float]
    judge: str


class History(Output):
    """`steps` and `progress` are thinned evenly to the number of points asked for."""

    steps: list[StepSummary]
    progress: list[ProgressPoint] = Field(description="By step, and then by set.")
    unmeasured: list[Evaluation] = Field([], description="Those in which every probe was left out.")
    boundaries: list[int]
    alerts: list[Alert] = Field(description="Open and cleared, oldest first.")


class SampleSummary(Output):
    number: int
    step: int
    split: Split
    size: int


class Sample(SampleSummary):
    """A recent group as the judge saw it. Very long texts end in a mark that says how much is left out."""

    prompt: str
    rollouts: list[str]
    rewards: list[float]
    criteria: list[CriterionRewards]
    matrix: list[list[float]] | None = Field(description="The weighted chance that row beats column. Null if absolute.")
