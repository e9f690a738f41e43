"""HTTP to one model server: its pace, short retries, and errors that hold no text or key."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

import httpx
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from .base import BadReply, EngineError
from .complaints import RateLimited, Refused, Transient, complaint, status_in_body
from .pace import Pace
from .slots import Slots

T = TypeVar("T")
Json = dict[str, Any]

_BACKOFF = (0.2, 0.5, 1.0)
_LONGEST_RETRY_AFTER = 10.0
_CONNECT_TIMEOUT = 10.0
# A request may wait this many timeouts while the server keeps answering others.
_QUEUE_PATIENCE = 10
# Seconds of nothing but 429 that are waited out, as most limits are by the minute. Less if each asks for no wait.
_LIMIT_PATIENCE, _BRIEF = 90.0, 2.0


class Hung(EngineError):
    """The server takes requests and answers none."""


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, Transient) and not isinstance(error, RateLimited)


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Transient)
    backoff = _BACKOFF[min(state.attempt_number, len(_BACKOFF)) - 1]
    return max(backoff, min(error.wait or 0, _LONGEST_RETRY_AFTER))


class Server:
    def __init__(self, url: str, key: str | None, timeout: float, concurrency: int) -> None:
        address = _parse(url)
        self.name = f"{address.scheme}://{address.netloc.decode()}"
        self.address = f"{self.name}{address.path.rstrip('/') or '/v1'}"  # errors use the name: a path can hold a key
        self._timeout = timeout
        self._last_answer = self._last_limited = -math.inf
        key = (key or "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise EngineError("RCRL_ENGINE_KEY may hold only visible ASCII characters.")
        self._secrets = [secret for secret in (key, address.password, *address.params.values()) if secret]
        self._options: Json = {
            "base_url": self.address,
            "params": address.params,
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "auth": (address.username, address.password) if address.userinfo and not key else None,
            "timeout": httpx.Timeout(timeout * _QUEUE_PATIENCE, connect=min(timeout, _CONNECT_TIMEOUT)),
            "trust_env": address.host not in ("localhost", "127.0.0.1", "::1"),  # a proxy cannot reach our loopback
            "verify": httpx.create_ssl_context(),
        }
        self.slots = Slots(concurrency)
        self._pace, self._gate = Pace(), Slots(1)
        # A client for each slot, because httpx's pool takes time quadratic in its connections on every request.
        self._clients = [httpx.AsyncClient(**self._options)]
        self._idle: list[httpx.AsyncClient] = []

    async def get(self, path: str) -> Json:
        """Never waits behind verdicts."""
        return await self._send(self._clients[0], "GET", path, timeout=min(self._timeout, _CONNECT_TIMEOUT))

    async def post(self, path: str, body: Json) -> Json:
        if not self._idle:
            self._clients.append(httpx.AsyncClient(**self._options))
            self._idle.append(self._clients[-1])
        client = self._idle.pop()
        try:
            reply = await self._send(client, "POST", path, json=body)
        finally:
            self._idle.append(client)
        self._last_answer = time.monotonic()
        return reply

    async def watch(self, work: Awaitable[T]) -> T:
        """Await `work` for as long as the server keeps answering someone: a long queue is no hang."""
        task, start = asyncio.ensure_future(work), time.monotonic()
        try:
            while (left := max(start, self._last_answer) + self._timeout - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)
                if task.done():
                    return task.result()
            but = " but HTTP 429" if self._last_limited > max(start, self._last_answer) else ""
            raise Hung(f"{self.name} answered nothing{but} for {self._timeout:g} s (--engine-timeout).")
        finally:
            task.cancel()

    def explain(self, refusal: Refused) -> EngineError:
        """The refusal with the server's own words, for a request that held no user's text."""
        body = "" if refusal.status in (401, 403) else refusal.body
        for secret in self._secrets:
            body = body.replace(secret, "***")
        return EngineError(f"{refusal} {' '.join(body.split())[:300]}".strip())

    async def aclose(self) -> None:
        for client in self._clients:
            await client.aclose()

    async def _send(self, client: httpx.AsyncClient, method: str, path: str, **request: Any) -> Json:
        retrying = AsyncRetrying(
            retry=retry_if_exception(_is_transient),
            stop=stop_after_attempt(len(_BACKOFF) + 1),
            wait=_pause,
            reraise=True,
        )
        return await retrying(self._within_limit, client, method, path, request)

    async def _within_limit(self, client: httpx.AsyncClient, method: str, path: str, request: Json) -> Json:
        """A rate limit is no failure for as long as the server answers someone."""
        first_refusal = math.inf
        while True:
            if method == "POST":
                await self._await_turn()
            try:
                return await self._request(client, method, path, request)
            except Transient as error:
                now, wait = time.monotonic(), 1.0 if error.wait is None else error.wait
                # Proxies also say 503 of a limit, and Anthropic 529.
                busy = error.status in (503, 529) and now - self._last_answer < _BRIEF
                if not (busy or isinstance(error, RateLimited)):
                    raise
                first_refusal, wait = min(first_refusal, now), min(wait, _LONGEST_RETRY_AFTER) if busy else wait
                if now - max(first_refusal, self._last_answer) > (_LIMIT_PATIENCE if wait >= 1 else _BRIEF):
                    raise
                self._last_limited = now
                self._pace.refused(now, wait)
            await asyncio.sleep(max(wait, _BACKOFF[0]))

    async def _await_turn(self) -> None:
        async with self._gate.slot():
            while delay := self._pace.delay(time.monotonic()):
                await asyncio.sleep(delay)

    async def _request(self, client: httpx.AsyncClient, method: str, path: str, request: Json) -> Json:
        try:
            response = await client.request(method, path, **request)
        except httpx.TimeoutException as error:
            raise EngineError(f"{self.name} did not answer in time ({type(error).__name__}).") from None
        except httpx.HTTPError as error:  # its text can quote the URL or a header
            raise Transient(f"{self.name} cannot be reached ({type(error).__name__}).") from None
        if not response.is_success:
            raise complaint(self.name, response, response.status_code)
        reply = None
        with suppress(ValueError):
            reply = response.json()
        if not isinstance(reply, dict):
            raise BadReply(f"{self.name} did not answer with a JSON object. Check --engine-url.")
        if status := status_in_body(reply):
            raise complaint(self.name, response, status)
        return reply


def _parse(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise EngineError("each --engine-url must look like http://HOST:PORT or https://HOST/v1.")
    return address
