"""HTTP to the service: one attempt, and the policy for more."""

import random
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from .errors import InvalidRequest, RcrlError, ReplyTimeout, Unavailable, error_for
from .schemas import Failure
from .tokens import Challenge, given_token, owner_token

T = TypeVar("T")

_LEAST_ATTEMPTS = 4

# Replies may take minutes, so it is the kernel's probes, not a short timeout, that notice a vanished host.
_KEEPALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, option), value)
    for option, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 6))
    if hasattr(socket, option)
]


class Connection:
    def __init__(
        self, url: str, token: str | None, timeout: float, patience: float, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        token = given_token(token)
        self._timeout = timeout
        self._patience = patience
        self._last_progress = 0.0
        self._http = httpx.AsyncClient(
            base_url=_address(url),
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=httpx.Timeout(timeout, connect=10, pool=None),
            transport=transport or httpx.AsyncHTTPTransport(socket_options=_KEEPALIVE),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def send(self, method: str, path: str, body: bytes | None = None, **query: Any) -> bytes:
        """Make one attempt, and return the reply's body."""
        where = self._http.base_url.netloc.decode()
        try:
            response = await self._http.request(method, path, content=body, params=query)
            if response.status_code == 401 and (as_owner := _as_owner(response)):
                response = await self._http.send(as_owner)
        except httpx.ReadTimeout:
            message = f"no reply from {where} in {self._timeout:g} s; raise `timeout` if the judge is that slow"
            raise ReplyTimeout(message, "reply_timeout") from None
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise Unavailable(f"cannot reach the service at {where}: {error!r}", "unreachable") from None
        if not response.is_success:
            raise _error(response)
        return response.content

    def note_progress(self) -> None:
        self._last_progress = time.monotonic()

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` until it works, or until no group has been scored for `patience` seconds of failures."""
        first_failure = None

        def exhausted(state: RetryCallState) -> bool:
            nonlocal first_failure
            now = time.monotonic()
            first_failure = first_failure or now
            spent = now + state.upcoming_sleep - max(first_failure, self._last_progress) > self._patience
            # One attempt at a slow judge can outlast the whole budget, so the first few answer only for their pauses.
            tried = state.attempt_number >= _LEAST_ATTEMPTS or state.idle_for + state.upcoming_sleep > self._patience
            return spent and tried

        def give_up(state: RetryCallState) -> T:
            error = _failure(state)
            message = f"{error.message} (gave up after attempt {state.attempt_number}; patience {self._patience:g} s)"
            raise Unavailable(message, error.code, error.retry_after)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Unavailable), wait=_pause, stop=exhausted, retry_error_callback=give_up
        )
        return await retrying(attempt)


def _as_owner(refusal: httpx.Response) -> httpx.Request | None:
    """The request again, with the key that a service of this account's would take."""
    request, challenge = refusal.request, Challenge.parse(refusal.headers.get("WWW-Authenticate", ""))
    if not challenge or "Authorization" in request.headers or not (token := owner_token()):
        return None
    if request.url.host not in (challenge.host, "localhost") or (request.url.port or 80) != challenge.port:
        return None
    # To the address itself: `localhost` has two, and another account may listen on the other.
    url = request.url.copy_with(host=challenge.host)
    headers = [*request.headers.items(), ("Authorization", f"Bearer {challenge.key(token)}")]
    return httpx.Request(request.method, url, headers=headers, content=request.content, extensions=request.extensions)


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    raise InvalidRequest("the service's URL must look like http://HOST:PORT", "invalid_url")


def _failure(state: RetryCallState) -> Unavailable:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Unavailable)
    return error


def _pause(state: RetryCallState) -> float:
    # Its own generator: drawing from the global one would shift a seeded training run.
    jitter = random.SystemRandom().uniform(0.5, 1)
    backoff = min(10.0, 0.1 * 2.0 ** min(state.attempt_number, 10)) * jitter
    return max(backoff, _failure(state).retry_after or 0)


def _error(response: httpx.Response) -> RcrlError:
    try:
        problem = Failure.model_validate_json(response.content).error
        code, message = problem.code, problem.message
    except ValidationError:  # A proxy's own page.
        code, message = "http_error", f"HTTP {response.status_code} for {response.request.url.path}"
    return error_for(code, message, response.status_code, _seconds(response.headers.get("Retry-After", "")))


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None
