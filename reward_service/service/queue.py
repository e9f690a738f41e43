"""Lets groups through to the judge, so many at a time: each run's in order, and no run's behind another's."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

# Enough to fill the judge's batches. The others wait as plain text.
ACTIVE_GROUPS = 64
# The judge holds several copies of an active group's text, so a larger group counts as several.
CHARS_PER_GROUP = 256 * 2**10


@dataclass
class _Run:
    places: int = 0
    waiting: deque[tuple[int, asyncio.Future[None]]] = field(default_factory=deque)


class JudgeQueue:
    def __init__(self, servers: int = 1) -> None:
        # However large the groups, each server has one, and each further server a second to go on with.
        self._most_places = max(1, ACTIVE_GROUPS // (2 * servers - 1))
        self._runs: dict[str, _Run] = {}
        self._places = 0

    @asynccontextmanager
    async def turn(self, chars: int, name: str = "") -> AsyncIterator[None]:
        places = min(self._most_places, 1 + chars // CHARS_PER_GROUP)
        run, start = self._runs.setdefault(name, _Run()), asyncio.get_running_loop().create_future()
        run.waiting.append((places, start))
        self._let_in()
        try:
            await start
            yield
        finally:
            if not start.cancelled():
                run.places -= places
                self._places -= places
            self._let_in()

    def _let_in(self) -> None:
        for name, run in sorted(self._runs.items(), key=lambda item: item[1].places):
            while run.waiting:
                places, start = run.waiting[0]
                if not start.cancelled():
                    if not self._has_room(run, places):
                        break
                    run.places += places
                    self._places += places
                    start.set_result(None)
                run.waiting.popleft()
            if not (run.places or run.waiting):
                del self._runs[name]

    def _has_room(self, run: _Run, places: int) -> bool:
        """Groups cannot be put back, so a run that finds the places taken gets its share on top of them."""
        total = self._places + places
        within_share = not run.places or run.places + places <= ACTIVE_GROUPS // len(self._runs)
        return total <= ACTIVE_GROUPS or (within_share and total <= 2 * ACTIVE_GROUPS) or run.places + places == 1
