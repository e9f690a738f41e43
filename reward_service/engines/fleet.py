"""Several servers of one model: which gets a group, failover, and proof that the model is still the same."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from .base import EngineError
from .server import Hung, Json, Refused, Server

T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)

_REST = 30.0  # seconds that a failed server is tried last
_HEALTH_TIMEOUT = 3.0

logger = logging.getLogger(__name__)


class _Meta(BaseModel):
    n_params: int | None = None
    size: int | None = None
    n_ctx: int | None = None


class _Card(BaseModel):
    id: str
    root: str | None = None  # vLLM: the weights that the name stands for
    max_model_len: int | None = None
    meta: _Meta | None = None  # llama.cpp, which answers to any name


class _Listing(BaseModel):
    data: list[_Card]


@dataclass(frozen=True)
class Served:
    """What a server says it runs. Two that compare equal give the same verdicts, as far as it tells."""

    name: str
    root: str | None = None
    size: tuple[int | None, int | None] | None = None
    context_length: int | None = field(default=None, compare=False)


def parse(shape: type[Shape], reply: Json, server: Server) -> Shape:
    try:
        return shape.model_validate(reply)
    except ValidationError as error:  # its text quotes the reply
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise EngineError(f"{server.name} sent an unusable reply ({where}: {first['msg']}).") from None


class Fleet:
    def __init__(self, servers: Sequence[Server], served: Served, on_hang: Callable[[], None] | None = None) -> None:
        self.served = served
        self._servers = servers
        self._on_hang = on_hang
        self._failed_at: dict[Server, float] = {}

    @classmethod
    async def connect(
        cls, servers: Sequence[Server], model: str | None, on_hang: Callable[[], None] | None = None
    ) -> "Fleet":
        """At least one server must be up, and all that are must run the same model."""
        found = await asyncio.gather(*(_ask(server, model) for server in servers), return_exceptions=True)
        up = {server: served for server, served in zip(servers, found, strict=True) if isinstance(served, Served)}
        errors = [error for error in found if isinstance(error, BaseException)]
        if not up or any(isinstance(error, _OtherModel) for error in errors):
            raise EngineError(" ".join(map(str, errors)))
        if len(set(up.values())) > 1:
            runs = ", ".join(f"{server.name} runs {served.root or served.name}" for server, served in up.items())
            raise EngineError(f"its servers run different models: {runs}. Start each with the same model and name.")
        for error in errors:
            logger.warning("Starting without one of the engine's servers: %s", error)
        fleet = cls(servers, min(up.values(), key=lambda served: served.context_length or 0), on_hang)
        fleet._failed_at = {server: time.monotonic() for server in servers if server not in up}
        return fleet

    async def run(self, affinity: str, work: Callable[[Server], Awaitable[T]]) -> T:
        """Do all of `work` on one server: the same one for the same `affinity`, unless it fails."""
        causes = []
        for server in self._ranked(affinity):
            try:
                if server in self._failed_at:
                    await self._verify(server)
                result = await server.watch(work(server))
                # A reply names only the model's alias, so other weights under the old name show up only here.
                if self.served.root or self.served.size:
                    await self._verify(server)
            except EngineError as error:
                if isinstance(error, Refused) and error.status in (400, 413, 422):
                    raise  # the request is at fault, and every server would refuse it
                if isinstance(error, Hung) and self._on_hang:
                    self._on_hang()
                if server not in self._failed_at:
                    logger.warning("An engine server failed: %s", error)
                self._failed_at[server] = time.monotonic()
                causes.append(str(error))
            else:
                self._failed_at.pop(server, None)
                return result
        raise EngineError(" ".join(causes))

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

    def _ranked(self, affinity: str) -> list[Server]:
        """Rendezvous hashing: replicas of the service agree, and a dead server's groups spread over the rest."""

        def rank(server: Server) -> tuple[bool, bytes]:
            resting = server in self._failed_at and time.monotonic() < self._failed_at[server] + _REST
            return resting, hashlib.sha256(f"{server.address} {affinity}".encode()).digest()

        return sorted(self._servers, key=rank)

    async def _verify(self, server: Server) -> None:
        if (now := await _ask(server, self.served.name)) != self.served:
            raise EngineError(
                f"{server.name} now runs a different model ({now.root or now.name}) from the one that this service "
                f"started with ({self.served.root or self.served.name}). Bring that one back."
            )


class _OtherModel(EngineError):
    """The server is up, and does not run the model asked for."""


async def _ask(server: Server, model: str | None) -> Served:
    try:
        cards = parse(_Listing, await server.get("models"), server).data
    except Refused as refusal:
        if model is None or refusal.status not in (404, 405):
            raise
        return Served(model)  # a chat server need not list its models
    if model is None and len({card.root or card.id for card in cards}) == 1:
        model = cards[0].id
    for card in cards:
        if card.id == model:
            size = (card.meta.n_params, card.meta.size) if card.meta else None
            return Served(card.id, card.root, size, card.meta.n_ctx if card.meta else card.max_model_len)
    # Hosted APIs answer to aliases that they do not list; a server of one model might answer to any name.
    if model is not None and len(cards) != 1 and not any(card.root for card in cards):
        return Served(model)
    names = ", ".join(card.id for card in cards[:10]) or "nothing"
    raise _OtherModel(f"{server.name} runs {names}" + (f", not {model}." if model else ". Choose one with --model."))
