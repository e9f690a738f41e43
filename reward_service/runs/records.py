"""A run's own rows, as JSON. Changing the meaning of a field takes a new FORMAT and a migration."""

import secrets
from operator import not_
from typing import Self

from pydantic import BaseModel, Field

from rcrl_client.digest import digest
from rcrl_client.schemas import AmendmentRecord, Result, RunSettings, RunVersion

from ..curriculum.counting import step_of
from ..curriculum.pacing import Boundaries, Leap
from ..curriculum.plan import Plan
from ..errors import ServiceError
from ..monitoring.rows import MonitoringState
from ..store.backend import RECORD, Changes
from ..store.transaction import Transaction

DEFAULT_RUN = "default"


class JudgeIdentity(BaseModel):
    """Defaults are left out of the JSON, which stored fingerprints are digests of."""

    model: str
    layout: str
    revision: str | None = Field(None, exclude_if=not_)
    depth: int | None = Field(None, exclude_if=not_)
    int8: bool = Field(False, exclude_if=not_)
    guard: str | None = Field(None, exclude_if=not_)  # a digest of its questions, if the guard protects this judge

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
        if new.guard != self.guard:
            return "it without the guard" if not new.guard else f"it with {'another' if self.guard else 'the'} guard"
        return None


class RunRecord(MonitoringState):
    """A run. Every write to a run compares and sets this row. An alias is the name under which a field is stored."""

    plan: Plan
    plan_digest: str
    # Tells this run from an earlier one of its name.
    instance_id: str = Field(default_factory=lambda: secrets.token_hex(4), alias="mark")
    revision: int = 0
    rewinds: int = 0
    judge: JudgeIdentity | None = None  # fixed by the first group scored
    amended: int = 0  # how often
    amendments: list[AmendmentRecord] = Field([])  # the latest
    trainer: str | None = None  # the id that the latest start gave, until a rewind
    boundaries: Boundaries = Boundaries()
    leap: Leap | None = None
    groups_per_episode: int | None = None
    count: int = 0  # training groups scored or being judged, which is the clock of `groups_per_step`
    groups: int = 0  # training groups scored
    reply_table: int = Field(0, alias="ticket_table")
    replies: int = Field(0, alias="tickets")
    replies_since: float = Field(0.0, alias="tickets_since")

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan=plan, plan_digest=plan.digest())

    @property
    def next_step(self) -> int | None:
        per_step = self.plan.settings.groups_per_step
        return step_of(self.count, per_step, self.groups_per_episode) if per_step else None

    @property
    def stateful(self) -> bool:
        """Whether its stage depends on what is stored."""
        return bool(self.plan.settings.groups_per_step) or self.plan.settings.pacing == "adaptive"

    @property
    def used(self) -> bool:
        """Whether it holds anything but its settings."""
        return bool(self.trainer or self.judge or self.rewinds or self.boundaries.starts)

    def version(self, writes_ahead: int = 0) -> RunVersion:
        return RunVersion(instance=self.instance_id, rewinds=self.rewinds, revision=self.revision + writes_ahead)

    def fingerprint(self, judge: JudgeIdentity) -> str:
        """A stateful run adds its instance id, so that a fresh copy cannot pass for it."""
        reward = digest(self.plan_digest, self.judge or judge, *[self.amended] if self.amended else [])
        return f"{reward}-{self.instance_id}" if self.stateful else reward


class ReplyRecord(BaseModel):
    """A group's place in the run, and then its reply. It is what makes a retry the same group."""

    body: str  # a digest
    step: int
    stage: int
    time: float
    withdrawn: bool = False  # it failed, and is out of the count until it is sent again
    reply: Result | None = None
    amended: int = 0  # the run's count of amendments when it replied
    counted: bool = Field(False, exclude=True)  # its reply is from before an amendment, and was set aside

    @property
    def owes_progress(self) -> bool:
        """Whether its reply has rewards, and a comparison with the start that may work if it is tried again."""
        return bool(self.reply and self.reply.progress and self.reply.progress.left_out in ("judge_failed", "refused"))


class RunTransaction(Transaction):
    _record: RunRecord | None = None

    @property
    def record(self) -> RunRecord:
        if self._record is None:
            if self.stored:
                self._record = RunRecord.model_validate_json(self.stored)
            elif self.name == DEFAULT_RUN:
                self._record = RunRecord.of(Plan.of(RunSettings()))
            else:
                raise ServiceError(
                    "run_not_found",
                    f"there is no run {self.name!r}. Create it with PUT /runs/{self.name}; "
                    "if it did exist, the store has been emptied or swapped",
                )
        return self._record

    @record.setter
    def record(self, record: RunRecord) -> None:
        self._record = record

    def start_over(self) -> None:
        self.changes, self._record = Changes(), None

    def save(self) -> None:
        """Ask for the changes to be written. Call it last."""
        self.record.revision += 1
        self.put(RECORD, self.record)
