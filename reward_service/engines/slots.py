"""Share a server's slots: runs take turns, so a small one never waits for a large one to finish."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count

_numbers = count()


@dataclass(eq=False)
class Call:
    """One call's requests to a server."""

    run: str = ""
    left: int = 1
    failed: bool = False  # Its requests that are not yet sent never will be.
    number: int = field(default_factory=lambda: next(_numbers))


class Withdrawn(Exception):
    """Another request of this call has failed."""


current_call: ContextVar[Call] = ContextVar("call")


@dataclass
class _Waiting:
    calls: dict[Call, deque[asyncio.Future[None]]] = field(default_factory=dict)
    oldest_next: bool = True

    def pop(self) -> asyncio.Future[None]:
        """In turn from the oldest call, so that groups end one by one, and from the smallest."""
        call = min(self.calls, key=lambda call: (0 if self.oldest_next else call.left, call.number))
        self.oldest_next = not self.oldest_next
        turn = self.calls[call].popleft()
        if not self.calls[call]:
            del self.calls[call]
        return turn


class Slots:
    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._runs: dict[str, _Waiting] = {}  # the next to be served first

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        call = current_call.get(None) or Call()
        await self._take(call)
        try:
            if call.failed:
                raise Withdrawn
            yield
        finally:
            self._give_back()

    async def _take(self, call: Call) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._runs.setdefault(call.run, _Waiting()).calls.setdefault(call, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._give_back()
            raise

    def _give_back(self) -> None:
        while self._runs:
            waiting = self._runs.pop(run := next(iter(self._runs)))
            turn = waiting.pop()
            if waiting.calls:
                self._runs[run] = waiting
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._free += 1
