"""Lets groups through to the judge in the order in which they came, and so many at a time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

# Enough to fill the judge's batches. The others wait as plain text.
ACTIVE_GROUPS = 64
# The judge holds several copies of an active group's text, so a larger group counts as several.
CHARS_PER_GROUP = 256 * 2**10


class JudgeQueue:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(ACTIVE_GROUPS)
        self._next = asyncio.Lock()

    @asynccontextmanager
    async def turn(self, chars: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as places:
            async with self._next:  # Two groups with half of their places each would wait for ever.
                for _ in range(min(ACTIVE_GROUPS, 1 + chars // CHARS_PER_GROUP)):
                    await places.enter_async_context(self._places)
            yield
