"""Work in flight: a retry joins it, too much of it is refused, and it is dropped once nobody waits."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rcrl_client.schemas import Result

from ..errors import ServiceError
from ..store.ledger import Claim

MAX_QUEUED_CHARS = 128 * 2**20

Outcome = Result | ServiceError


@dataclass
class _Flight:
    task: asyncio.Task[Outcome]
    chars: int
    waiters: int = 0
    drop: asyncio.TimerHandle | None = None


class Flights:
    def __init__(self, work: Callable[[Claim], Coroutine[Any, Any, Outcome]], max_groups: int, grace: float) -> None:
        self._work = work
        self._max_groups = max_groups
        self._grace = grace
        self._flights: dict[Hashable, _Flight] = {}
        self._chars = 0

    def __len__(self) -> int:
        return len(self._flights)

    async def run(self, claims: Sequence[Claim]) -> list[Outcome]:
        """Start or join every claim's work, or else none."""
        keys = [claim.key for claim in claims]
        new = {key: claim for key, claim in zip(keys, claims, strict=True) if key not in self._flights}
        chars = self._chars + sum(claim.size for claim in new.values())
        # An idle service takes any one request, which would otherwise be told to wait for ever.
        if new and self._flights and (len(self) + len(new) > self._max_groups or chars > MAX_QUEUED_CHARS):
            raise ServiceError("overloaded", f"the queue is full, with {len(self)} groups; retry shortly")
        for key, claim in new.items():
            self._start(key, claim)

        flights = [self._flights[key] for key in keys]
        for flight in flights:
            flight.waiters += 1
            if flight.drop:
                flight.drop.cancel()
        try:
            return [await asyncio.shield(flight.task) for flight in flights]
        finally:
            for key, flight in zip(keys, flights, strict=True):
                flight.waiters -= 1
                if not flight.waiters and not flight.task.done():
                    flight.drop = asyncio.get_running_loop().call_later(self._grace, self._end, key, flight)

    async def aclose(self) -> None:
        tasks = [flight.task for flight in self._flights.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, key: Hashable, claim: Claim) -> None:
        flight = self._flights[key] = _Flight(asyncio.create_task(self._work(claim)), claim.size)
        self._chars += claim.size
        flight.task.add_done_callback(lambda _: self._end(key, flight))

    def _end(self, key: Hashable, flight: _Flight) -> None:
        if self._flights.get(key) is flight:
            del self._flights[key]
            self._chars -= flight.chars
            flight.task.cancel()
        if flight.drop:
            flight.drop.cancel()
