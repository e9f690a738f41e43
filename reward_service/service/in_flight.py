"""Work in flight: a retry joins it, too much of it is refused, and it is dropped once nobody waits."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rcrl_client.schemas import Result

from ..errors import ServiceError
from ..runs.pending import PendingGroup

MAX_QUEUED_CHARS = 128 * 2**20
# Shares of the limits. Runs that ask for little may go past them, so that one large run cannot shut them out.
_LITTLE, _PAST = 1 / 16, 1.25

Outcome = Result | ServiceError


@dataclass
class _Work:
    task: asyncio.Task[Outcome]
    run: str
    chars: int
    waiters: int = 0
    drop: asyncio.TimerHandle | None = None


class InFlight:
    def __init__(
        self, attempt: Callable[[PendingGroup], Coroutine[Any, Any, Outcome]], max_groups: int, grace: float
    ) -> None:
        self._attempt = attempt
        self._max_groups = max_groups
        self._grace = grace
        self._by_key: dict[Hashable, _Work] = {}
        self._chars = 0

    def __len__(self) -> int:
        return len(self._by_key)

    async def run(self, groups: Sequence[PendingGroup]) -> list[Outcome]:
        """Start or join every group's work, or else none."""
        keys = [pending.key for pending in groups]
        new = {key: pending for key, pending in zip(keys, groups, strict=True) if key not in self._by_key}
        # An idle service takes any one request, which would otherwise be told to wait for ever.
        if new and self._by_key and not self._has_room(list(new.values())):
            raise ServiceError("overloaded", f"the queue is full, with {len(self)} groups; retry shortly")
        for key, pending in new.items():
            self._start(key, pending)

        joined = [self._by_key[key] for key in keys]
        for work in joined:
            work.waiters += 1
            if work.drop:
                work.drop.cancel()
        try:
            return [await asyncio.shield(work.task) for work in joined]
        finally:
            for key, work in zip(keys, joined, strict=True):
                work.waiters -= 1
                if not work.waiters and not work.task.done():
                    work.drop = asyncio.get_running_loop().call_later(self._grace, self._end, key, work)

    async def aclose(self) -> None:
        tasks = [work.task for work in self._by_key.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _has_room(self, new: Sequence[PendingGroup]) -> bool:
        def share(groups: int, chars: int) -> float:
            chars += sum(pending.size for pending in new)
            return max((groups + len(new)) / self._max_groups, chars / MAX_QUEUED_CHARS)

        if (total := share(len(self), self._chars)) <= 1:
            return True
        runs = {pending.group.run for pending in new}
        own = [work.chars for work in self._by_key.values() if work.run in runs]
        return total <= _PAST and share(len(own), sum(own)) <= _LITTLE

    def _start(self, key: Hashable, pending: PendingGroup) -> None:
        task = asyncio.create_task(self._attempt(pending))
        work = self._by_key[key] = _Work(task, pending.group.run, pending.size)
        self._chars += pending.size
        work.task.add_done_callback(lambda _: self._end(key, work))

    def _end(self, key: Hashable, work: _Work) -> None:
        if self._by_key.get(key) is work:
            del self._by_key[key]
            self._chars -= work.chars
            work.task.cancel()
        if work.drop:
            work.drop.cancel()
