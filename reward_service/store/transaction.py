"""Read a run, change it, and write it back if nobody else has."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from rcrl_client.schemas import RunSettings

from ..curriculum.plan import Plan
from ..errors import ServiceError
from .backend import RECORD, Backend, Changes, Row, Table
from .records import Record

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

DEFAULT_RUN = "default"
_DEADLINE_SECONDS = 30


class Transaction:
    """Reads see the store, not this transaction's own changes."""

    def __init__(self, backend: Backend, name: str) -> None:
        self.name = name
        self.changes = Changes()
        self._backend = backend
        self._seen: dict[Row, str | None] = {}
        self._record: Record | None = None

    async def fetch(self, rows: Sequence[Row]) -> None:
        if wanted := [row for row in rows if row not in self._seen]:
            self._seen |= dict.fromkeys(wanted) | dict(await self._backend.get(self.name, wanted))

    @property
    def stored(self) -> bool:
        return self._seen[RECORD] is not None

    @property
    def record(self) -> Record:
        if self._record is None:
            if stored := self._seen[RECORD]:
                self._record = Record.model_validate_json(stored)
            elif self.name == DEFAULT_RUN:
                self._record = Record.of(Plan.of(RunSettings()))
            else:
                raise ServiceError(
                    "run_not_found",
                    f"there is no run {self.name!r}. Create it with PUT /runs/{self.name}; "
                    "if it did exist, the store has been emptied or swapped",
                )
        return self._record

    @record.setter
    def record(self, record: Record) -> None:
        self._record = record

    async def get(self, kind: type[M], row: Row) -> M | None:
        await self.fetch([row])
        value = self._seen[row]
        return kind.model_validate_json(value) if value else None

    async def steps(self, table: Table, start: int = 0) -> list[int]:
        """The keys of a table whose keys are numbers, in order."""
        return sorted(step for step in map(int, await self._backend.keys(self.name, table)) if step >= start)

    async def at(self, kind: type[M], table: Table, steps: Sequence[int]) -> dict[int, M]:
        await self.fetch([(table, str(step)) for step in steps])
        return {step: row for step in steps if (row := await self.get(kind, (table, str(step)))) is not None}

    def put(self, row: Row, value: BaseModel | None) -> None:
        self.changes.rows[row] = value.model_dump_json() if value is not None else None

    def save(self) -> None:
        """Ask for the changes to be written. Call it last."""
        self.record.revision += 1
        self.put(RECORD, self.record)

    async def commit(self) -> bool:
        return RECORD not in self.changes.rows or await self._backend.write(self.name, self._seen[RECORD], self.changes)


class Store:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read(self, name: str, prefetch: Sequence[Row] = ()) -> Transaction:
        transaction = Transaction(self.backend, name)
        await transaction.fetch([RECORD, *prefetch])
        return transaction

    async def update(self, name: str, change: Callable[[Transaction], Awaitable[T]], prefetch: Sequence[Row] = ()) -> T:
        """Run `change` until it commits. The lock only spares this process from racing itself."""
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS), self._locks.setdefault(name, asyncio.Lock()):
                for attempt in count():
                    transaction = await self.read(name, prefetch)
                    result = await change(transaction)
                    if await transaction.commit():
                        break
                    await asyncio.sleep(random.uniform(0, 0.002 * min(attempt, 10)))
        except TimeoutError:
            raise ServiceError("store_unavailable", f"the store took more than {_DEADLINE_SECONDS} s") from None
        return result
