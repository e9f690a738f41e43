"""What monitoring stores, as JSON. Changing the meaning of a field takes a new FORMAT and a migration."""

from pydantic import BaseModel, Field, JsonValue

from rcrl_client.schemas import Split, StepSummary
from rcrl_client.tally import Means, ProbeTally

from .alerts import AlertState


class MonitoringState(BaseModel):
    """Monitoring's part of a run's record. An alias is the name under which a field is stored."""

    latest_step: int | None = None
    latest_eval_step: int | None = None
    latest_probe_step: int | None = None
    probes_unread: bool = False
    alert_state: AlertState = Field(default_factory=AlertState, alias="watch")
    alerted_step: int = Field(-1, alias="watched_step")  # the last that the alerts have taken in
    references: dict[Split, int] = {}
    reference_chars: dict[Split, int] = {}
    samples: int = 0
    sampled_step: dict[Split, int] = {}
    history_rows: dict[str, int] = {}


class References(BaseModel):
    rollouts: list[JsonValue] = []
    typed: bool = False  # Release 0.1 flattened a rollout's turns to text.


class StepRow(Means):
    groups: int = 0

    def summary(self, step: int) -> StepSummary:
        return StepSummary(step=step, groups=self.groups, signs=self.means())


class ProgressRow(ProbeTally):
    """A step's probes. Its own tally is of those with no set. At step 0, every prompt is listed as `missing`."""

    judge: str
    sets: dict[str, ProbeTally] = Field({})

    def tally(self, probe_set: str | None) -> ProbeTally:
        return self.sets.setdefault(probe_set, ProbeTally()) if probe_set else self

    def tallies(self) -> dict[str | None, ProbeTally]:
        """Those that have any probe."""
        every: dict[str | None, ProbeTally] = {None: self, **dict(sorted(self.sets.items()))}
        return {name: tally for name, tally in every.items() if tally.prompts.sums or tally.left_out}

    def win_rates(self) -> dict[str, float]:
        """By prompt, over all sets."""
        return {prompt: rate for each in self.tallies().values() for prompt, rate in each.prompts.means().items()}
