"""What happens around every request: an id, the access check, a log line and the metrics."""

import re
import secrets
import time

import structlog
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import ServiceError, unexpected
from .access import Access
from .metrics import Metrics
from .replies import reply

_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")

log = structlog.get_logger()


class Gate:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app = app
        self._access = access
        self._challenge = b"www-authenticate", b"Bearer" if access.given else str(access.challenge).encode()
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, started, status = Headers(scope=scope), time.perf_counter(), 0
        given = headers.get("x-request-id", "")
        request_id = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8)
        structlog.contextvars.bind_contextvars(request_id=request_id)

        async def tagged(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                if status == 401:
                    message["headers"].append(self._challenge)
            await send(message)

        try:
            scope["has_token"] = self._access.check(scope["method"], scope["path"], headers)
            await self._app(scope, receive, tagged)
        except Exception as error:
            failure = error if isinstance(error, ServiceError) else unexpected(error)
            scope["error_code"] = failure.code
            if not status:
                await reply(failure)(scope, receive, tagged)

        # The route's pattern, never the path, which is the caller's text.
        route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
        self._metrics.observe(route, status, seconds)
        write = log.debug if scope["method"] == "GET" and status < 400 else log.info
        write(
            "request",
            method=scope["method"],
            route=route,
            status=status,
            seconds=round(seconds, 4),
            code=scope.get("error_code"),
        )
