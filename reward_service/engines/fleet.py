"""Several servers of one model: which gets a group, failover, and proof that the model is still the same."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from .asking import Asking, Questions
from .base import EngineError, QuotaExhausted
from .kept import Kept, one_group
from .listing import OtherModel, Served, served_by
from .server import Hung, Server
from .slots import Call

T = TypeVar("T")

_REST = 30.0  # seconds that a failed server is tried last
_HEALTH_TIMEOUT = 3.0

logger = logging.getLogger(__name__)


class Fleet:
    def __init__(self, servers: Sequence[Server], served: Served, on_hang: Callable[[], None] | None = None) -> None:
        self.served = served
        self.kept = Kept()
        self._servers = servers
        self._on_hang = on_hang
        self._failed_at: dict[Server, float] = {}
        self._calls: dict[Server, set[Call]] = {server: set() for server in servers}

    @classmethod
    async def connect(
        cls,
        servers: Sequence[Server],
        model: str | None,
        on_hang: Callable[[], None] | None = None,
        *,
        must_list: bool = True,
    ) -> "Fleet":
        """At least one server must be up, and all that are must run the same model."""
        asked = (served_by(server, model, must_list=must_list) for server in servers)
        found = await asyncio.gather(*asked, return_exceptions=True)
        up = {server: served for server, served in zip(servers, found, strict=True) if isinstance(served, Served)}
        errors = [error for error in found if isinstance(error, BaseException)]
        if not up or any(isinstance(error, OtherModel) for error in errors):
            raise EngineError(" ".join(map(str, errors)))
        if len(set(up.values())) > 1:
            runs = ", ".join(f"{server.name} runs {served.root or served.name}" for server, served in up.items())
            raise EngineError(f"its servers run different models: {runs}. Start each with the same model and name.")
        for error in errors:
            logger.warning("Starting without one of the engine's servers: %s", error)
        fleet = cls(servers, min(up.values(), key=lambda served: served.context_length or 0), on_hang)
        fleet._failed_at = {server: time.monotonic() for server in servers if server not in up}
        return fleet

    async def ask(self, affinity: str, questions: Questions[T]) -> list[T]:
        """Every question's answer, in order. Raises `Unanswerable` if one has none."""
        keys: list[bytes] = []

        async def answers(server: Server, call: Call) -> list[T]:
            return await Asking(questions, server, self.kept, keys, call).answers()

        with one_group() as group:
            found = await self.run(affinity, answers, group.run, questions.count)
            group.keys.setdefault(self.kept, []).extend(keys)
        return found

    async def run(
        self, affinity: str, work: Callable[[Server, Call], Awaitable[T]], run: str = "", requests: int = 1
    ) -> T:
        """Do `work` on one server: the same one for the same `affinity`, unless it is busier than others or fails."""
        failures = []
        for server in self._ranked(affinity, requests):
            self._calls[server].add(call := Call(run, requests))
            try:
                if server in self._failed_at:
                    await self._verify(server)
                result = await server.watch(work(server, call))
                # A reply names only the model's alias, so other weights under the old name show up only here.
                if self._knows_weights:
                    await self._verify(server)
            except EngineError as error:
                if isinstance(error, Hung) and self._on_hang:
                    self._on_hang()
                if server not in self._failed_at:
                    logger.warning("An engine server failed: %s", error)
                self._failed_at[server] = time.monotonic()
                failures.append((str(error), isinstance(error, QuotaExhausted)))
            else:
                self._failed_at.pop(server, None)
                return result
            finally:
                self._calls[server].remove(call)
        causes, spent = zip(*failures, strict=True)
        raise (QuotaExhausted if all(spent) else EngineError)(" ".join(causes))

    async def healthy(self) -> bool:
        async def up(server: Server) -> bool:
            with suppress(EngineError, TimeoutError):
                await asyncio.wait_for(self._verify(server), _HEALTH_TIMEOUT)
                return True
            return False

        return any(await asyncio.gather(*map(up, self._servers)))

    async def aclose(self) -> None:
        for server in self._servers:
            await server.aclose()

    @property
    def _knows_weights(self) -> bool:
        return bool(self.served.root or self.served.size)

    def _ranked(self, affinity: str, requests: int) -> list[Server]:
        """Rendezvous hashing: replicas of the service agree, and a dead server's groups spread over the rest.

        Hashing alone would load them unevenly, so one goes last if another is idle or has much less to do.
        """
        now = time.monotonic()
        resting = {server for server, failed_at in self._failed_at.items() if now < failed_at + _REST}
        load = {server: sum(call.left for call in calls) for server, calls in self._calls.items()}
        lightest = min((load[server] for server in self._servers if server not in resting), default=0)

        def rank(server: Server) -> tuple[bool, bool, bytes]:
            busy = load[server] > (lightest + requests / 2 if lightest else 0)
            return server in resting, busy, hashlib.sha256(f"{server.address} {affinity}".encode()).digest()

        return sorted(self._servers, key=rank)

    async def _verify(self, server: Server) -> None:
        try:
            now = await served_by(server, self.served.name, must_list=self._knows_weights)
            if now != self.served:
                raise OtherModel(
                    f"{server.name} now runs a different model ({now.root or now.name}) from the one that this "
                    f"service started with ({self.served.root or self.served.name}). Bring that one back."
                )
        except OtherModel:
            self.kept.drop_from(server)
            raise
