"""A group's passage through the store: it gets one step, one reply and one count, however often it is sent."""

import time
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
    """A group and what identifies it."""

    group: Group
    body: str  # a digest of all but the id and the fingerprint
    size: int

    @classmethod
    def of(cls, group: Group) -> "Claim":
        body = group.model_dump_json(exclude={"id", "fingerprint"})
        return cls(group, digest(body), len(body))

    @property
    def rows(self) -> tuple[Row, Row]:
        key = digest(self.group.id) if self.group.id else self.body
        return ("tickets0", key), ("tickets1", key)


@dataclass(frozen=True)
class Terms:
    """The reward that a group is to get. Each later visit to the store checks that it still holds."""

    plan: Plan
    fingerprint: str


class Ledger:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._store = runs.store

    async def look_up(self, claim: Claim) -> Terms | Result:
        """The stored reply, if there is one."""
        run = await self._store.read(claim.group.run, claim.rows)
        self._runs.check(run, claim.group.fingerprint)
        _, ticket = await _ticket(run, claim)
        if ticket and ticket.reply:
            return ticket.reply
        _step(run, claim.group)
        return Terms(run.record.plan, run.record.fingerprint(self._runs.judge))

    async def admit(self, claim: Claim, terms: Terms) -> Ticket:
        """Fix the group's step and stage before it is judged, so that no later boundary can move them."""
        group = claim.group

        async def admit(run: Transaction) -> Ticket:
            self._runs.check(run, terms.fingerprint)
            _, ticket = await _ticket(run, claim)
            if ticket:
                return ticket
            record, step = run.record, _step(run, group)
            if group.split == "train":
                record.count += 1
                await _adapt(run, step)
            # An evaluation far ahead of training only previews a stage; it must not settle all those before it.
            if group.split == "train" or step <= record.boundaries.frontier + 1:
                record.boundaries = record.boundaries.reaching(record.plan, step)
            ticket = Ticket(
                body=claim.body, step=step, stage=record.boundaries.stage(record.plan, step), time=time.time()
            )
            _issue(run, claim, ticket)
            run.save()
            return ticket

        return await self._store.update(group.run, admit, claim.rows)

    async def settle(self, claim: Claim, terms: Terms, result: Result, seen: Observation) -> Result:
        """Count the group and keep its reply. If another replica got there first, its reply stands."""

        async def settle(run: Transaction) -> Result:
            self._runs.check(run, terms.fingerprint)
            row, ticket = await _ticket(run, claim)
            if ticket is None or ticket.step != result.step:  # The run was rewound or deleted meanwhile.
                return result
            if ticket.reply is None:
                run.record.judge = self._runs.judge
                await history.add(run, result, seen)
                ticket.reply = result.model_copy(update={"alerts": open_alerts(run.record)})
                run.put(row, ticket)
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
        if ticket and time.time() - ticket.time < 2 * TICKET_SECONDS and not _outdated(ticket, claim, run.record):
            if ticket.body != claim.body:
                raise ServiceError("id_conflict", "id: already used for another group; give each group its own")
            return row, ticket
    return claim.rows[current], None


def _outdated(ticket: Ticket, claim: Claim, record: Record) -> bool:
    """An evaluation with neither id nor step is a new one once the count has moved on, even with the same text."""
    group = claim.group
    return group.split == "eval" and group.id is None and group.step is None and ticket.step != record.next_step


def _issue(run: Transaction, claim: Claim, ticket: Ticket) -> None:
    record = run.record
    if record.tickets >= TICKETS_PER_TABLE or ticket.time - record.tickets_since > TICKET_SECONDS:
        record.ticket_table, record.tickets, record.tickets_since = 1 - record.ticket_table, 0, ticket.time
        run.changes.cleared.add(claim.rows[record.ticket_table][0])
    record.tickets += 1
    run.put(claim.rows[record.ticket_table], ticket)


async def _adapt(run: Transaction, step: int) -> None:
    """Weigh new probes once training has gone on, which shows that their set is complete."""
    record, boundaries = run.record, run.record.boundaries
    if record.probes_unread and step >= boundaries.frontier and boundaries.may_adapt(record.plan):
        rows = await run.at(ProgressRow, "progress", await run.steps("progress", boundaries.first_probe_step))
        record.boundaries = boundaries.adapted(record.plan, [row.probe(at) for at, row in rows.items()])
        record.probes_unread = False
