"""HTTP to one model server: bounded concurrency, short retries, and errors that hold no text or key."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

import httpx
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt

from .base import EngineError

T = TypeVar("T")
Item = TypeVar("Item")
Json = dict[str, Any]

_BACKOFF = (0.2, 0.5, 1.0)
_LONGEST_RETRY_AFTER = 10.0
_CONNECT_TIMEOUT = 10.0
# A request may wait this many timeouts while the server keeps answering others.
_QUEUE_PATIENCE = 10


class Hung(EngineError):
    """The server takes requests and answers none."""


class Refused(EngineError):
    """The server will not take this request. `body` may quote the prompt, so it stays out of the message."""

    def __init__(self, message: str, status: int, body: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = body


class _Transient(EngineError):
    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.retry_after = min(float(retry_after) if retry_after.isdecimal() else 0, _LONGEST_RETRY_AFTER)


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    backoff = _BACKOFF[min(state.attempt_number, len(_BACKOFF)) - 1]
    return max(backoff, error.retry_after if isinstance(error, _Transient) else 0)


class Server:
    def __init__(self, url: str, key: str | None, timeout: float, concurrency: int) -> None:
        address = _parse(url)
        self.name = f"{address.scheme}://{address.netloc.decode()}"
        self.address = f"{self.name}{address.path.rstrip('/') or '/v1'}"  # errors use the name: a path can hold a key
        self._timeout = timeout
        self._last_answer = 0.0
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
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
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

    async def each(self, items: Sequence[Item], call: Callable[[Item], Awaitable[T]]) -> list[T]:
        """Call for each item in order, as slots come free. So only the requests in flight take memory."""
        waiting, results = enumerate(items), {}

        async def work() -> None:
            for index, item in waiting:
                async with self._slots:
                    results[index] = await call(item)

        await all_or_none(work() for _ in range(min(self._concurrency, len(items))))
        return [results[index] for index in range(len(items))]

    async def watch(self, work: Awaitable[T]) -> T:
        """Await `work` for as long as the server keeps answering someone: a long queue is no hang."""
        task, start = asyncio.ensure_future(work), time.monotonic()
        try:
            while (left := max(start, self._last_answer) + self._timeout - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)
                if task.done():
                    return task.result()
            raise Hung(f"{self.name} answered nothing for {self._timeout:g} s (--engine-timeout).")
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
            retry=retry_if_exception_type(_Transient),
            stop=stop_after_attempt(len(_BACKOFF) + 1),
            wait=_pause,
            reraise=True,
        )
        return self._read(await retrying(self._request, client, method, path, request))

    async def _request(self, client: httpx.AsyncClient, method: str, path: str, request: Json) -> httpx.Response:
        try:
            response = await client.request(method, path, **request)
        except httpx.TimeoutException as error:
            raise EngineError(f"{self.name} did not answer in time ({type(error).__name__}).") from None
        except httpx.HTTPError as error:  # its text can quote the URL or a header
            raise _Transient(f"{self.name} cannot be reached ({type(error).__name__}).") from None
        if response.status_code >= 500 or response.status_code in (408, 429):
            raise _Transient(
                f"{self.name} returned HTTP {response.status_code}.", response.headers.get("retry-after", "")
            )
        return response

    def _read(self, response: httpx.Response) -> Json:
        if not response.is_success:
            hint = {
                401: " Check RCRL_ENGINE_KEY.",
                403: " Check RCRL_ENGINE_KEY.",
                404: " Check --engine-url and --model.",
            }
            status = response.status_code
            raise Refused(f"{self.name} returned HTTP {status}.{hint.get(status, '')}", status, response.text)
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise EngineError(f"{self.name} did not answer with a JSON object. Check --engine-url.") from None


def _parse(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise EngineError("each --engine-url must look like http://HOST:PORT or https://HOST/v1.")
    return address


async def all_or_none(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but the first failure cancels the rest."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
