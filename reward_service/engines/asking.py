"""Put many questions to one server, and pay for each answer once."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .base import BadReply, EngineError, Unanswerable
from .complaints import Crashed
from .kept import Kept
from .server import Server
from .slots import Call, Withdrawn, current_call

T = TypeVar("T")

MOST_ASKS = 6


@dataclass(frozen=True)
class Questions(Generic[T]):
    """Each is known by its position, and written only in its turn: a large group's messages would fill the memory."""

    count: int
    key: Callable[[int], bytes]  # a digest of all that its answer depends on
    ask: Callable[[Server, int, int], Awaitable[T]]  # the last argument counts the bad replies so far
    control: Callable[[Server, int], Awaitable[object]]  # asks one that a sound server answers
    first: Sequence[int] = ()  # answered before any other is asked
    verdicts_each: int = 1


class Asking(Generic[T]):
    def __init__(self, questions: Questions[T], server: Server, kept: Kept, keys: list[bytes], call: Call) -> None:
        """The key of each answer that it keeps or finds is added to `keys`."""
        self._questions, self._server, self._kept, self._keys, self._call = questions, server, kept, keys, call
        self._answers: dict[int, T] = {}
        self._doubt = asyncio.Lock()  # held while a question may turn out unanswerable, which makes the rest useless
        self._failure: EngineError | None = None

    async def answers(self) -> list[T]:
        current_call.set(self._call)
        positions = range(self._questions.count)
        for wave in self._questions.first, positions:
            waiting = (position for position in wave if position not in self._answers)
            await all_or_none(self._work(waiting) for _ in range(min(self._server.slots.size, len(wave))))
            if self._failure:
                raise self._failure
        return [self._answers[position] for position in positions]

    async def _work(self, waiting: Iterator[int]) -> None:
        """A failed server ends no request that is on its way: that one is paid for."""
        try:
            for position in waiting:
                if self._doubt.locked():
                    async with self._doubt:
                        pass
                await self._settle(position)
                self._call.left -= 1
        except Withdrawn:
            pass
        except EngineError as error:
            self._failure, self._call.failed = self._failure or error, True

    async def _settle(self, position: int) -> None:
        for bad in range(2):
            try:
                return await self._ask(position, bad)
            except Crashed:  # It has been sent several times already.
                break
            except BadReply:
                continue
        async with self._doubt:
            await self._require_sound()
            for bad in range(2, MOST_ASKS):
                try:
                    return await self._ask(position, bad)
                except BadReply as error:
                    cause = str(error)
            await self._require_sound()
            raise Unanswerable(cause, position, self._answers.keys())

    async def _ask(self, position: int, bad: int) -> None:
        async with self._server.slots.slot():
            key = self._questions.key(position)
            if (answer := self._kept.get(key)) is None:
                answer = await self._questions.ask(self._server, position, bad)
                self._kept.put(key, answer, self._server, self._questions.verdicts_each)
        self._answers[position] = answer
        self._keys.append(key)

    async def _require_sound(self) -> None:
        """A server that fails the control question is down, whatever it replies. No group is to blame."""
        async with self._server.slots.slot():
            try:
                await self._questions.control(self._server, 0)
            except Crashed:
                raise
            except BadReply:
                await self._questions.control(self._server, 1)


async def all_or_none(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but the first failure cancels the rest."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
