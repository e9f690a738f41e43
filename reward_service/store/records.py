"""The rows of the store, as JSON. Changing their meaning takes a new FORMAT and a migration."""

import secrets
from collections.abc import Mapping
from operator import not_
from statistics import fmean
from typing import Self

from pydantic import BaseModel, Field

from rcrl_client.schemas import ProgressPoint, Result, Split, StepSummary

from ..curriculum.estimate import interval, standard_error
from ..curriculum.pacing import Boundaries
from ..curriculum.peak import Probe
from ..curriculum.plan import Plan
from ..curriculum.seeding import digest
from ..curriculum.watch import Watch


class JudgeIdentity(BaseModel):
    """Defaults are left out of the JSON, which stored fingerprints are digests of."""

    model: str
    layout: str
    revision: str | None = Field(None, exclude_if=not_)
    depth: int | None = Field(None, exclude_if=not_)
    int8: bool = Field(False, exclude_if=not_)

    def change_to(self, new: Self) -> str | None:
        """What makes `new` another judge, if anything does. Weights that either side could not see count as equal."""
        if new.model != self.model:
            return new.model
        if new.layout != self.layout:
            return "another prompt layout"
        if new.revision and self.revision and new.revision != self.revision:
            return f"other weights under that name (revision {new.revision}, not {self.revision})"
        if new.depth != self.depth:
            return f"it with --depth {new.depth or 'full'}, not {self.depth or 'full'}"
        if new.int8 != self.int8:
            return "it in int8, not in a float --dtype" if new.int8 else "it without --dtype int8"
        return None


class Record(BaseModel):
    """A run. Every write to a run compares and sets this row."""

    plan: Plan
    plan_digest: str
    mark: str = Field(default_factory=lambda: secrets.token_hex(4))  # tells this run from an earlier one of its name
    revision: int = 0
    rewinds: int = 0
    judge: JudgeIdentity | None = None  # fixed by the first group scored
    boundaries: Boundaries = Boundaries()
    count: int = 0  # training groups scored or being judged, which is the clock of `groups_per_step`
    groups: int = 0  # training groups scored
    latest_step: int | None = None
    latest_eval_step: int | None = None
    latest_probe_step: int | None = None
    probes_unread: bool = False
    watch: Watch = Field(default_factory=Watch)
    watched_step: int = -1
    ticket_table: int = 0
    tickets: int = 0
    tickets_since: float = 0.0
    references: dict[Split, int] = {}
    samples: int = 0
    sampled_step: dict[Split, int] = {}
    history_rows: dict[str, int] = {}

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan=plan, plan_digest=plan.digest())

    @property
    def next_step(self) -> int | None:
        per_step = self.plan.settings.groups_per_step
        return self.count // per_step if per_step else None

    def fingerprint(self, judge: JudgeIdentity) -> str:
        """A run whose stage depends on stored state adds its mark, so that a fresh copy cannot pass for it."""
        reward = digest(self.plan_digest, self.judge or judge)
        stateful = self.plan.settings.groups_per_step or self.plan.settings.pacing == "adaptive"
        return f"{reward}-{self.mark}" if stateful else reward


class Ticket(BaseModel):
    """A group's place in the run, and then its reply. It is what makes a retry the same group."""

    body: str  # a digest
    step: int
    stage: int
    time: float
    withdrawn: bool = False  # it failed, and is out of the count until it is sent again
    reply: Result | None = None


class References(BaseModel):
    rollouts: list[str] = []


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

    def point(self, step: int) -> ProgressPoint:
        rates = list(self.prompts.means().values())
        return ProgressPoint(
            step=step,
            win_rate=fmean(rates),
            interval=interval(rates),
            prompts=len(rates),
            criteria=self.criteria.means(),
            judge=self.judge,
        )

    def probe(self, step: int) -> Probe:
        rates = list(self.prompts.means().values())
        return Probe(step, fmean(rates), standard_error(rates))
