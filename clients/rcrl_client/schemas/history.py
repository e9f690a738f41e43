"""What a run remembers."""

from pydantic import Field

from .base import Output
from .group import Alert, CriterionRewards, Split


class StepSummary(Output):
    step: int
    groups: int
    signs: dict[str, float] = Field(description="Signs of gaming and judge diagnostics, as means over the groups.")


class ProgressPoint(Output):
    """The win rate against the start, over every probe of one step."""

    step: int
    win_rate: float
    interval: tuple[float, float] = Field(description="95%, clustered by prompt.")
    prompts: int
    criteria: dict[str, float]
    judge: str


class History(Output):
    """`steps` and `progress` are thinned evenly to the number of points asked for."""

    steps: list[StepSummary]
    progress: list[ProgressPoint]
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
