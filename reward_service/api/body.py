"""Read a request's JSON within the limits, before anything is built from it."""

import asyncio
import io
import json
from collections.abc import Callable, Coroutine
from typing import Any

import numpy as np
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from rcrl_client.schemas.limits import MAX_BODY_BYTES, MAX_JSON_VALUES, MAX_NESTING
from rcrl_client.schemas.sizes import json_values, structure_of

from ..errors import ServiceError

MAX_HELD_BYTES = 128 * 2**20  # of all the requests in progress
UPLOAD_SECONDS = 300  # A stalled upload would hold its bytes, and a shutdown, for ever.

_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def parse(body: bytes) -> Any:
    structure = structure_of(body)
    if json_values(structure) > MAX_JSON_VALUES:
        raise ServiceError("body_too_large", f"the body has over {MAX_JSON_VALUES} JSON values; send fewer groups")
    if _DEPTH_CHANGE[np.frombuffer(structure, np.uint8)].cumsum().max(initial=0) > MAX_NESTING:
        raise ServiceError("invalid_request", f"the body is nested more than {MAX_NESTING} deep")
    try:
        return json.loads(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ServiceError("invalid_request", f"the body is not UTF-8, at byte {error.start}") from None
    except ValueError as error:
        raise ServiceError("invalid_request", f"the body is not JSON: {error}") from None


class _Parsed(Request):
    """It is JSON whatever its Content-Type says: curl sends a form's by default."""

    def __init__(self, request: Request, body: bytes) -> None:
        headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._body, self._json = body, parse(body)


class LimitedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def limited(request: Request) -> Response:
            state, held, body = request.app.state, 0, io.BytesIO()
            _check_size(int(request.headers.get("content-length", 0)))
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in request.stream():
                        held += len(chunk)
                        state.held_bytes += len(chunk)
                        _check_size(held)
                        if state.held_bytes > MAX_HELD_BYTES:
                            raise ServiceError("overloaded", "too much is being sent at once; retry shortly")
                        body.write(chunk)
                parsed = _Parsed(request, body.getvalue())  # no copy
                return await handle(parsed)
            except ClientDisconnect:
                raise ServiceError("disconnected", "the client left before its reply") from None
            except TimeoutError:
                raise ServiceError("upload_timeout", f"the body did not arrive within {UPLOAD_SECONDS} s") from None
            finally:
                state.held_bytes -= held

        return limited if self.body_field else handle


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise ServiceError("body_too_large", f"the body is over {MAX_BODY_BYTES} bytes; send fewer or shorter rollouts")
