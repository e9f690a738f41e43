"""A group's passage through its run: it gets one step, one reply and one count, however often it is sent."""

import time
from contextlib import suppress

from rcrl_client.digest import digest
from rcrl_client.schemas import Group, Result
from rcrl_client.schemas.limits import too_many_verdicts

from ..curriculum.plan import Plan
from ..curriculum.weights import most_verdicts_per_view
from ..errors import ServiceError
from ..monitoring.failure import never_fatal
from ..monitoring.observation import Observation
from ..store.backend import Row
from .expectations import check_reward, check_version, is_outsider
from .pacing import open_alerts, train_at
from .pending import PendingGroup
from .records import ReplyRecord, RunRecord, RunTransaction
from .runs import Runs

# Replies fill one table and then the other, which is emptied first. So each lasts at least this long or this many.
REPLY_SECONDS = 12 * 3600
REPLIES_PER_TABLE = 10_000


class Ledger:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._store = runs.store

    async def look_up(self, group: Group) -> PendingGroup | Result:
        """The stored reply, if there is one."""
        content = group.model_dump_json(exclude={"id", "fingerprint", "run_version"})
        body = digest(content)
        key = digest(group.id) if group.id else body
        rows: tuple[Row, Row] = ("tickets0", key), ("tickets1", key)
        run = await self._store.read(group.run, rows)
        check_reward(run, self._runs.judge, group.fingerprint)
        check_version(run, group)
        record, instance_id = run.record, run.record.instance_id if run.stored else None
        fingerprint = record.fingerprint(self._runs.judge)
        pending = PendingGroup(
            group,
            body,
            len(content),
            rows,
            record.plan,
            fingerprint,
            instance_id,
            record.rewinds,
            is_outsider(run, group),
        )
        _, found = await _find(run, pending)
        if found and found.reply and not found.owes_progress and not _outdated(found, group, record):
            return found.reply
        _step(run, group)
        _require_last_stage(group, record.plan)
        return pending

    async def admit(self, pending: PendingGroup) -> ReplyRecord:
        """Fix the group's step and stage before it is judged, so that no later boundary can move them."""
        group = pending.group

        async def admit(run: RunTransaction) -> ReplyRecord:
            check_reward(run, self._runs.judge, pending.fingerprint)
            if pending.predates(run):  # A dead trainer's queued groups must not move the run that replaced it.
                raise ServiceError("run_reset", f"run {run.name!r} was rewound or deleted while this group waited")
            row, found = await _find(run, pending)
            if found is None or _outdated(found, group, run.record):
                found = await _issue(run, pending)
            elif found.withdrawn:
                _set_withdrawn(run, row, found, False)
            else:
                return found
            run.save()
            return found

        return await self._store.update(group.run, admit, pending.rows)

    async def withdraw(self, pending: PendingGroup, *, refused: bool) -> None:
        """Take a group that got no reward out of the count.

        It keeps its step, should it be sent again. One that was `refused` never will be, so its id is free again.
        """

        async def withdraw(run: RunTransaction) -> None:
            row, found = await _find(run, pending)
            if found and not (found.reply or found.withdrawn or found.counted or pending.predates(run)):
                if pending.counts:
                    _set_withdrawn(run, row, found, True)
                if refused:
                    run.put(row, None)
                run.save()

        if refused or (pending.counts and pending.plan.settings.groups_per_step):
            with suppress(ServiceError):  # The group's own failure is the one to report.
                await self._store.update(pending.group.run, withdraw, pending.rows)

    async def record(self, pending: PendingGroup, seen: Observation) -> Result:
        """Count the group and keep its reply. If another replica got there first, its reply stands."""
        result = seen.result

        async def record(run: RunTransaction) -> Result:
            check_reward(run, self._runs.judge, pending.fingerprint)
            row, found = await _find(run, pending)
            if found is None or found.step != result.step or pending.predates(run):
                return result
            if found.reply is None or found.owes_progress:
                if pending.recorded and not found.counted:
                    await _observe(run, pending, seen)
                if run.record.judge is None and (pending.recorded or pending.counts):
                    run.record.judge = self._runs.judge
                version = run.record.version(writes_ahead=1) if run.record.stateful else None
                found.reply = result.model_copy(update={"alerts": open_alerts(run.record), "run_version": version})
                found.amended = run.record.amended
                _set_withdrawn(run, row, found, False)  # Another replica may have failed at it.
                run.save()
            return found.reply

        return await self._store.update(pending.group.run, record, [*pending.rows, ("steps", str(result.step))])


async def _observe(run: RunTransaction, pending: PendingGroup, seen: Observation) -> None:
    plan, fresh = run.record.plan, run.record.boundaries.frontier <= 0 and not pending.outsider
    with never_fatal(run.name, undo=run.start_over):
        names = {criterion.name for criterion in plan.criteria}
        await seen.add_to(run, run.record, names, keep_rollouts=plan.settings.keep_rollouts, from_the_start=fresh)
    if pending.group.split == "train":
        run.record.groups += 1
        run.record.latest_step = seen.result.step


def _step(run: RunTransaction, group: Group) -> int:
    step = run.record.next_step if group.step is None else group.step
    if step is not None:
        return step
    if group.criteria:  # It needs no stage, and must not move the run.
        return run.record.latest_step or 0
    raise ServiceError(
        "step_required",
        f"step: missing, so the curriculum could never advance. Send the 0-based optimiser step, "
        f"or the group's own `criteria`, or set groups_per_step with PUT /runs/{run.name}",
    )


def _require_last_stage(group: Group, plan: Plan) -> None:
    """A group size that a later stage would refuse is refused from the first."""
    mode, rounds = group.mode or plan.settings.mode, plan.settings.swiss_rounds
    cost = 0 if group.criteria else most_verdicts_per_view(plan)
    if fault := too_many_verdicts(len(group.completions), cost, mode, rounds):
        raise ServiceError("invalid_request", fault)


async def _find(run: RunTransaction, pending: PendingGroup) -> tuple[Row, ReplyRecord | None]:
    current = run.record.reply_table
    for row in pending.rows[current], pending.rows[1 - current]:
        found = await run.get(ReplyRecord, row)
        if found and time.time() - found.time < 2 * REPLY_SECONDS:
            if found.body != pending.body:
                raise ServiceError("id_conflict", "id: already used for another group; give each group its own")
            # With no id, the same text after an amendment asks for the new reward. It is still counted once.
            if found.reply and pending.group.id is None and found.amended != run.record.amended:
                found.reply, found.counted = None, True
            return row, found
    return pending.rows[current], None


def _outdated(found: ReplyRecord, group: Group, record: RunRecord) -> bool:
    """An evaluation with neither id nor step is a new one once the run has moved on, even with the same text."""
    if group.split == "train" or group.id is not None or group.step is not None:
        return False
    return found.step != ((record.latest_step or 0) if record.next_step is None else record.next_step)


def _set_withdrawn(run: RunTransaction, row: Row, found: ReplyRecord, withdrawn: bool) -> None:
    run.record.count += found.withdrawn - withdrawn
    found.withdrawn = withdrawn
    run.put(row, found)


async def _issue(run: RunTransaction, pending: PendingGroup) -> ReplyRecord:
    record, step, now = run.record, _step(run, pending.group), time.time()
    if pending.counts:
        record.count += 1
        await train_at(run, step)
    # An evaluation far ahead of training only previews a stage; it must not settle all those before it.
    elif pending.recorded and step <= record.boundaries.frontier + 1:
        record.boundaries = record.boundaries.reaching(record.plan, step)

    if record.replies >= REPLIES_PER_TABLE or now - record.replies_since > REPLY_SECONDS:
        record.reply_table, record.replies, record.replies_since = 1 - record.reply_table, 0, now
        run.changes.cleared.add(pending.rows[record.reply_table][0])
    record.replies += 1
    issued = ReplyRecord(body=pending.body, step=step, stage=record.boundaries.stage(record.plan, step), time=now)
    run.put(pending.rows[record.reply_table], issued)
    return issued
