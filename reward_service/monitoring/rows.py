"""What monitoring stores, as JSON. Changing the meaning of a field takes a new FORMAT and a migration."""

from collections.abc import Mapping
from statistics import fmean

from pydantic import BaseModel, Field, JsonValue

from rcrl_client.intervals import interval
from rcrl_client.schemas import ProgressPoint, Split, StepSummary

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
    samples: int = 0
    sampled_step: dict[Split, int] = {}
    history_rows: dict[str, int] = {}


class References(BaseModel):
    rollouts: list[JsonValue] = []
    typed: bool = False  # Release 0.1 flattened a rollout's turns to text.


class Means(BaseModel):
    sums: dict[str, tuple[float, int]] = {}

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            total, count = self.sums.get(name, (0.0, 0))
            self.sums[name] = total + value, count + 1

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.sums.items()}


class StepRow(Means):
    groups: int = 0

    def summary(self, step: int) -> StepSummary:
        return StepSummary(step=step, groups=self.groups, signs=self.means())


class ProgressRow(BaseModel):
    judge: str
    prompts: Means = Means()
    criteria: Means = Means()

    @property
    def win_rates(self) -> list[float]:
        """One for each prompt."""
        return list(self.prompts.means().values())

    def point(self, step: int) -> ProgressPoint:
        rates = self.win_rates
        return ProgressPoint(
            step=step,
            win_rate=fmean(rates),
            interval=interval(rates),
            prompts=len(rates),
            criteria=self.criteria.means(),
            judge=self.judge,
        )
