"""A group's passage through the store: it gets one step, one reply and one count, however often it is sent."""

import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

from rcrl_client.schemas import Group, Result

from ..curriculum.plan import Plan
from ..curriculum.seeding import digest
from ..errors import ServiceError
from . import history
from .backend import Row
from .history import Observation
from .records import ProgressRow, Record, Ticket
from .runs import Runs, open_alerts
from .transaction import Transaction

# Tickets fill one table and then the other, which is emptied first. So each lasts at least this long or this many.
TICKET_SECONDS = 12 * 3600
TICKETS_PER_TABLE = 10_000


@dataclass(frozen=True)
class Claim:
    """A group, and the run as the group found it on arrival. Each later visit checks that this still holds."""

    group: Group
    body: str  # a digest of all but the id and the fingerprint
    size: int
    rows: tuple[Row, Row]  # where its ticket may be
    plan: Plan
    fingerprint: str
    mark: str | None  # None for the default run before anything is stored
    rewinds: int

    @property
    def key(self) -> Hashable:
        """Equal for a group and its retries."""
        return self.body, self.group.id, self.fingerprint, self.rewinds

    def predates(self, run: Transaction) -> bool:
        """Whether the run has been rewound or deleted since."""
        return self.rewinds != run.record.rewinds or self.mark not in (None, run.record.mark)


class Ledger:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._store = runs.store

    async def look_up(self, group: Group) -> Claim | Result:
        """The stored reply, if there is one."""
        content = group.model_dump_json(exclude={"id", "fingerprint"})
        body = digest(content)
        key = digest(group.id) if group.id else body
        rows: tuple[Row, Row] = ("tickets0", key), ("tickets1", key)
        run = await self._store.read(group.run, rows)
        self._runs.check(run, group.fingerprint)
        record, mark = run.record, run.record.mark if run.stored else None
        fingerprint = record.fingerprint(self._runs.judge)
        claim = Claim(group, body, len(content), rows, record.plan, fingerprint, mark, record.rewinds)
        _, ticket = await _ticket(run, claim)
        if ticket and ticket.reply and not _outdated(ticket, group, record):
            return ticket.reply
        _step(run, group)
        return claim

    async def admit(self, claim: Claim) -> Ticket:
        """Fix the group's step and stage before it is judged, so that no later boundary can move them."""
        group = claim.group

        async def admit(run: Transaction) -> Ticket:
            self._runs.check(run, claim.fingerprint)
            if claim.predates(run):  # A dead trainer's queued groups must not move the run that replaced it.
                raise ServiceError("run_reset", f"run {run.name!r} was rewound or deleted while this group waited")
            row, ticket = await _ticket(run, claim)
            if ticket is None or _outdated(ticket, group, run.record):
                ticket = await _issue(run, claim)
            elif ticket.withdrawn:
                _set_withdrawn(run, row, ticket, False)
            else:
                return ticket
            run.save()
            return ticket

        return await self._store.update(group.run, admit, claim.rows)

    async def withdraw(self, claim: Claim) -> None:
        """Take a group that got no reward out of the count. It keeps its step, should it be sent again."""

        async def withdraw(run: Transaction) -> None:
            row, ticket = await _ticket(run, claim)
            if ticket and not (ticket.reply or ticket.withdrawn or claim.predates(run)):
                _set_withdrawn(run, row, ticket, True)
                run.save()

        if claim.group.split == "train" and claim.plan.settings.groups_per_step:
            with suppress(ServiceError):  # The group's own failure is the one to report.
                await self._store.update(claim.group.run, withdraw, claim.rows)

    async def settle(self, claim: Claim, result: Result, seen: Observation) -> Result:
        """Record the group and keep its reply. If another replica got there first, its reply stands."""

        async def settle(run: Transaction) -> Result:
            self._runs.check(run, claim.fingerprint)
            row, ticket = await _ticket(run, claim)
            if ticket is None or ticket.step != result.step or claim.predates(run):
                return result
            if ticket.reply is None:
                run.record.judge = run.record.judge or self._runs.judge
                await history.add(run, result, seen)
                ticket.reply = result.model_copy(update={"alerts": open_alerts(run.record)})
                _set_withdrawn(run, row, ticket, False)  # Another replica may have failed at it.
                run.save()
            return ticket.reply

        return await self._store.update(claim.group.run, settle, [*claim.rows, ("steps", str(result.step))])

    async def references(self, name: str, task: str) -> list[str]:
        return await history.references(await self._store.read(name), task)


def _step(run: Transaction, group: Group) -> int:
    step = run.record.next_step if group.step is None else group.step
    if step is None:
        raise ServiceError(
            "step_required",
            f"step: missing, so the curriculum could never advance. Send the 0-based optimiser step, "
            f"or set groups_per_step with PUT /runs/{run.name}",
        )
    return step


async def _ticket(run: Transaction, claim: Claim) -> tuple[Row, Ticket | None]:
    current = run.record.ticket_table
    for row in claim.rows[current], claim.rows[1 - current]:
        ticket = await run.get(Ticket, row)
        if ticket and time.time() - ticket.time < 2 * TICKET_SECONDS:
            if ticket.body != claim.body:
                raise ServiceError("id_conflict", "id: already used for another group; give each group its own")
            return row, ticket
    return claim.rows[current], None


def _outdated(ticket: Ticket, group: Group, record: Record) -> bool:
    """An evaluation with neither id nor step is a new one once the count has moved on, even with the same text."""
    return group.split == "eval" and group.id is None and group.step is None and ticket.step != record.next_step


def _set_withdrawn(run: Transaction, row: Row, ticket: Ticket, withdrawn: bool) -> None:
    run.record.count += ticket.withdrawn - withdrawn
    ticket.withdrawn = withdrawn
    run.put(row, ticket)


async def _issue(run: Transaction, claim: Claim) -> Ticket:
    record, step, now = run.record, _step(run, claim.group), time.time()
    if claim.group.split == "train":
        record.count += 1
        await _adapt(run, step)
    # An evaluation far ahead of training only previews a stage; it must not settle all those before it.
    if claim.group.split == "train" or step <= record.boundaries.frontier + 1:
        record.boundaries = record.boundaries.reaching(record.plan, step)

    if record.tickets >= TICKETS_PER_TABLE or now - record.tickets_since > TICKET_SECONDS:
        record.ticket_table, record.tickets, record.tickets_since = 1 - record.ticket_table, 0, now
        run.changes.cleared.add(claim.rows[record.ticket_table][0])
    record.tickets += 1
    ticket = Ticket(body=claim.body, step=step, stage=record.boundaries.stage(record.plan, step), time=now)
    run.put(claim.rows[record.ticket_table], ticket)
    return ticket


async def _adapt(run: Transaction, step: int) -> None:
    """Weigh new probes once training has gone on, which shows that their set is complete."""
    record, boundaries = run.record, run.record.boundaries
    if record.probes_unread and step >= boundaries.frontier and boundaries.may_adapt(record.plan):
        rows = await run.at(ProgressRow, "progress", await run.steps("progress", boundaries.first_probe_step))
        # Win rates from different judges are not comparable.
        probes = [row.probe(at) for at, row in rows.items() if row.judge == rows[max(rows)].judge]
        record.boundaries = boundaries.adapted(record.plan, probes)
        record.probes_unread = False
