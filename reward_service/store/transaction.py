"""Read a run, change it, and write it back if nobody else has."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from ..errors import ServiceError
from .backend import RECORD, Backend, Changes, Row, Table

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_DEADLINE_SECONDS = 30


class Transaction:
    """Reads see the store, not this transaction's own changes."""

    def __init__(self, backend: Backend, name: str) -> None:
        self.name = name
        self.changes = Changes()
        self._backend = backend
        self._seen: dict[Row, str | None] = {}

    async def fetch(self, rows: Sequence[Row]) -> None:
        if wanted := [row for row in rows if row not in self._seen]:
            self._seen |= dict.fromkeys(wanted) | dict(await self._backend.get(self.name, wanted))

    @property
    def stored(self) -> str | None:
        """The run's RECORD row, as it was read."""
        return self._seen[RECORD]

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
        self.changes.rows[row] = value.model_dump_json(by_alias=True) if value is not None else None

    async def commit(self) -> bool:
        """Nothing is written unless the RECORD row is. False if somebody else has written it since it was read."""
        return RECORD not in self.changes.rows or await self._backend.write(self.name, self.stored, self.changes)


R = TypeVar("R", bound=Transaction)


class Store(Generic[R]):
    def __init__(self, backend: Backend, kind: type[R]) -> None:
        self.backend = backend
        self._kind = kind
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read(self, name: str, prefetch: Sequence[Row] = ()) -> R:
        transaction = self._kind(self.backend, name)
        await transaction.fetch([RECORD, *prefetch])
        return transaction

    async def update(self, name: str, change: Callable[[R], Awaitable[T]], prefetch: Sequence[Row] = ()) -> T:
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
