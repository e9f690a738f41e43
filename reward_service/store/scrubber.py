"""See that deleted text leaves the store's files, however long another reader holds it there."""

import asyncio
from contextlib import suppress

from ..errors import ServiceError
from .backend import Backend

WAIT_SECONDS = 5.0
_LONGEST_PAUSE = 2.0


class Scrubber:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._due = False
        self._task: asyncio.Task[None] | None = None
        self.unconfirmed: set[str] = set()  # runs whose text was deleted, and whose caller has not yet heard it is gone

    def begin(self, run: str) -> None:
        """Call it once rows that held text have been deleted."""
        self._due = True
        self.unconfirmed.add(run)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())

    async def confirm(self, run: str) -> None:
        """Return only when the text is gone."""
        if run in self.unconfirmed and self._task and not (await asyncio.wait([self._task], timeout=WAIT_SECONDS))[0]:
            raise ServiceError(
                "store_unavailable",
                f"the text of run {run!r} is deleted, but is still in the store's files, because another program is "
                "reading them or they are not yet rewritten. The service keeps trying; repeat the request to confirm",
            )
        self.unconfirmed.discard(run)

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _work(self) -> None:
        pause = 0.02
        while self._due:
            self._due = done = False
            with suppress(ServiceError):
                done = await self._backend.scrub()
            if not done:
                self._due, pause = True, min(2 * pause, _LONGEST_PAUSE)
                await asyncio.sleep(pause)
