"""Every failure, in the one shape."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from rcrl_client.schemas import STATUS, Failure, explain

from ..errors import ServiceError

_HEADERS = {429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def reply(error: ServiceError) -> Response:
    return Response(error.failure().model_dump_json(), error.status, _HEADERS.get(error.status), "application/json")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI entries for these statuses."""
    return {
        status: {"model": Failure, "description": ", ".join(code for code in STATUS if STATUS[code] == status)}
        for status in statuses
    }


def handle_failures(app: FastAPI) -> None:
    @app.exception_handler(ServiceError)
    async def ours(request: Request, error: ServiceError) -> Response:
        request.scope["error_code"] = error.code
        return reply(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = [{**fault, "loc": fault["loc"][1:] or fault["loc"]} for fault in error.errors()[:5]]
        return await ours(request, ServiceError("invalid_request", explain(faults)))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid_request")
        response = await ours(request, ServiceError(code, f"{error.detail}; /docs lists the routes"))
        response.headers.update(error.headers or {})
        return response
