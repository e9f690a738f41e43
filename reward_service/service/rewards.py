"""Look up, admit, score, record."""

import asyncio
from collections.abc import Sequence
from functools import partial

import structlog

from rcrl_client.schemas import Group, Progress, Result

from ..curriculum.step_criteria import criteria_at
from ..engines.kept import one_group
from ..errors import ServiceError, unexpected
from ..judge.base import Judge
from ..monitoring.observation import Observation
from ..monitoring.progress import against_start
from ..runs.ledger import Ledger
from ..runs.pending import PendingGroup
from ..runs.runs import Runs
from ..scoring.group import score_group
from ..scoring.versus import Probe, Versus
from .activity import Activity
from .in_flight import InFlight, Outcome
from .queue import JudgeQueue

log = structlog.get_logger()


class RewardService:
    def __init__(
        self, judge: Judge, progress_judge: Judge, runs: Runs, *, max_queued: int, grace: float, servers: int = 1
    ) -> None:
        self.judge = judge
        self.progress_judge = progress_judge
        self.runs = runs
        self.activity = Activity()
        self.in_flight = InFlight(self._attempt, max_queued, grace)
        self._ledger = Ledger(runs)
        self._queue = JudgeQueue(servers)

    async def score(self, groups: Sequence[Group]) -> list[Outcome]:
        """A result or an error for each group. No group's failure touches another's."""
        # All are looked up first, because a full queue must refuse the request before any of it starts.
        found = await asyncio.gather(*map(self._look_up, groups))
        judged = iter(await self.in_flight.run([each for each in found if isinstance(each, PendingGroup)]))
        return [next(judged) if isinstance(each, PendingGroup) else each for each in found]

    async def _admit_score_record(self, pending: PendingGroup) -> Result:
        group, settings = pending.group, pending.plan.settings
        admitted = await self._ledger.admit(pending)
        if admitted.reply and not admitted.owes_progress:
            return admitted.reply

        criteria = criteria_at(pending.plan, group.criteria, admitted.step, admitted.stage)
        if admitted.reply:  # Its rewards stand.
            seen = Observation(group, admitted.reply, Probe.read(group, criteria, settings), self.progress_judge.model)
        else:
            scored = await score_group(self.judge, group, criteria, settings)
            seen = Observation.of(group, scored, self.progress_judge.model)
            self.activity.add(seen.result)

        if group.split == "eval":
            seen.result.progress = await self._against_start(pending, seen.probe)
        return await self._ledger.record(pending, seen)

    async def _against_start(self, pending: PendingGroup, probe: Probe) -> Progress:
        versus, read_run = Versus(self.progress_judge), partial(self.runs.store.read, pending.group.run)
        progress = await against_start(versus, probe, pending.plan.settings, read_run, recorded=pending.recorded)
        self.activity.totals["progress_verdicts"] += progress.verdicts
        return progress

    async def _look_up(self, group: Group) -> PendingGroup | Outcome:
        try:
            return await self._ledger.look_up(group)
        except Exception as error:
            return self._failure(group, error)

    async def _attempt(self, pending: PendingGroup) -> Outcome:
        try:
            async with self._queue.turn(pending.size, pending.group.run):
                try:
                    with self.activity.working(), one_group(pending.group.run):
                        return await self._admit_score_record(pending)
                except BaseException as error:  # also when it is dropped
                    refused = isinstance(error, ServiceError) and error.status == 422
                    await self._ledger.withdraw(pending, refused=refused)
                    raise
        except Exception as error:
            return self._failure(pending.group, error)

    def _failure(self, group: Group, error: Exception) -> ServiceError:
        failure = error if isinstance(error, ServiceError) else unexpected(error)
        self.activity.failures[failure.code] += 1
        log.warning("group failed", run=group.run, code=failure.code, message=failure.message)
        return ServiceError(failure.code, failure.message)  # without the traceback, which holds the group
