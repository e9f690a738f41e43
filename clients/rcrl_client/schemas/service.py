"""What the service says about itself."""

from pydantic import Field

from .base import Output


class Health(Output):
    status: str


class JudgeActivity(Output):
    """Of this replica. Totals are since it started."""

    healthy: bool
    queued_groups: int
    groups: int
    verdicts: int
    failures: int
    verdicts_per_second: float | None = Field(description="While busy. Null until the first group.")


class JudgeInfo(Output):
    model: str
    engine: str
    revision: str | None = Field(None, description="A digest of the weights. Null if the engine cannot see them.")
    depth: int | None = Field(None, description="How many layers read the rollouts. Null if all do.")
    int8: bool = False
    probabilities: bool = Field(True, description="False if its verdicts only name a winner.")
    guarded: bool = Field(False, description="Whether the guard protects it.")
    context_length: int | None = Field(description="In tokens. Null if a chat server does not say.")
    overhead_tokens: int = Field(description="What a verdict's prompt adds to its task, rollouts and criterion.")
    progress_model: str = Field(description="The judge of the progress curve.")
    progress_guarded: bool = Field(False, description="Whether the guard protects that one.")
    activity: JudgeActivity
