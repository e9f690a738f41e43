"""Runs the local engine on a thread of its own, and fills its batches from all the calls that are waiting."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING

from reward_service.engines.base import DeviceLost, EngineError, LabelLogprobs, Prompt

if TYPE_CHECKING:
    from reward_service.engines.local import Job, LocalEngine

log = logging.getLogger(__name__)

MAX_ACTIVE = 64


@dataclass(eq=False)
class _Call:
    job: "Job"
    # Done once it is answered, has failed or is cancelled: the worker then drops the call.
    reply: Future[LabelLogprobs] = field(default_factory=Future)

    def settle(self, outcome: LabelLogprobs | EngineError) -> None:
        with contextlib.suppress(InvalidStateError):
            if isinstance(outcome, EngineError):
                self.reply.set_exception(outcome)
            else:
                self.reply.set_result(outcome)


class _Abandoned(Exception):
    """Nobody waits for this batch any more."""


class BatchedEngine:
    def __init__(self, local_engine: "LocalEngine", timeout: float, on_lost: Callable[[], None] = lambda: None) -> None:
        """`on_lost` is called, on the worker's thread, once no call can succeed again in this process."""
        self._on_lost = on_lost
        self._lost: str | None = None
        self._engine = local_engine
        self._timeout = timeout
        self._inbox: SimpleQueue[_Call | None] = SimpleQueue()
        self._closed = False
        self._last_pulse: float | None = None  # None while the worker is idle
        self._worker = threading.Thread(target=self._work, name="judge", daemon=True)
        self._worker.start()

    @property
    def context_length(self) -> int:
        return self._engine.context_length

    async def label_logprobs(self, prompts: Sequence[Prompt], labels: Sequence[int]) -> LabelLogprobs:
        call = _Call(await asyncio.to_thread(self._engine.start, prompts, labels))
        if call.job.done:
            return call.job.result()
        self._require_running()
        self._inbox.put(call)
        reply = asyncio.wrap_future(call.reply)
        try:
            while not (await asyncio.wait([reply], timeout=min(1, self._timeout / 4)))[0]:
                self._require_running()
            return reply.result()
        finally:
            reply.cancel()
            call.reply.cancel()

    async def healthy(self) -> bool:
        return self._fault() is None

    async def aclose(self) -> None:
        self._closed = True
        self._inbox.put(None)
        # Exiting while the worker is inside torch would abort the process.
        await asyncio.to_thread(self._worker.join, min(self._timeout, 10))

    def _fault(self) -> str | None:
        if self._lost:
            return self._lost
        if self._closed or not self._worker.is_alive():
            return "The judge has shut down."
        last_pulse = self._last_pulse
        if last_pulse is not None and time.monotonic() - last_pulse > self._timeout:
            return f"The judge has made no progress for {self._timeout:g} seconds."
        return None

    def _require_running(self) -> None:
        if fault := self._fault():
            raise EngineError(fault)

    def _work(self) -> None:
        calls: list[_Call] = []  # oldest first
        active: list[_Call] = []  # those that hold a share of the engine's memory
        oldest_first = True
        while calls := self._receive([call for call in calls if not call.reply.done()]):
            ended = [call for call in active if call.reply.done()]
            for call in ended:
                call.job.release()
            active = [call for call in active if call.job.started and call not in ended]
            # Batches take turns between the oldest call and the smallest, so that neither can starve the other.
            smallest = sorted(calls, key=lambda call: call.job.remaining)
            order = calls if oldest_first or calls[0] not in active else smallest
            self._admit(order, active)
            self._advance([call for call in order if call in active])
            oldest_first = not oldest_first

    def _receive(self, calls: list[_Call]) -> list[_Call]:
        """Add the new calls, waiting for one if there is no work. Empty only once closed."""
        while not self._closed and not (calls and self._inbox.empty()):
            self._last_pulse = None
            if (call := self._inbox.get()) and not call.reply.done():
                calls.append(call)
        return [] if self._closed else calls

    def _admit(self, order: list[_Call], active: list[_Call]) -> None:
        for call in order[:MAX_ACTIVE]:
            if call not in active:
                if not self._engine.has_room([other.job for other in (*active, call)]):
                    return
                active.append(call)

    def _advance(self, calls: list[_Call]) -> None:
        def pulse() -> None:
            self._last_pulse = time.monotonic()
            if self._closed or all(call.reply.done() for call in calls):
                raise _Abandoned

        try:
            pulse()
            self._engine.step([call.job for call in calls], pulse)
        except _Abandoned:
            return
        except DeviceLost as error:
            if not self._lost:
                log.error("%s", error)
                self._lost, self._closed = str(error), True
                self._on_lost()
            return
        except Exception as error:
            failure = error if isinstance(error, EngineError) else EngineError(f"The judge failed: {error!r:.200}")
        else:
            for call in calls:
                self._deliver(call)
            return
        if len(calls) == 1:
            log.error("A call to the judge failed: %s", failure)
            calls[0].settle(EngineError(str(failure)))
            return
        # One of them may be at fault, so each runs its next batch alone.
        for call in calls:
            self._advance([call])

    @staticmethod
    def _deliver(call: _Call) -> None:
        if call.job.done:
            try:
                call.settle(call.job.result())
            except EngineError as error:
                call.settle(error)
