"""The one error that the service turns into a reply."""

import traceback

import structlog

from rcrl_client.schemas import STATUS, Failure, Problem


class ServiceError(Exception):
    """`message` reaches clients and logs, so it never holds a token, a key or a user's text."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = STATUS[code]

    def failure(self) -> Failure:
        return Failure(error=Problem(code=self.code, message=self.message))


class StartupError(Exception):
    """The service cannot start as configured. The message names the cause and the remedy."""


def unprotected() -> ServiceError:
    return ServiceError(
        "invalid_request",
        "guard: is true, and the guard does not protect this judge; the log says why. "
        "Use a stronger judge, or leave `guard` out to go on unguarded",
    )


def needs_token(action: str) -> ServiceError:
    return ServiceError(
        "unauthorized",
        f"{action} needs the service's token. The account that runs the service prints it with `rcrl token`; "
        "give it as RCRL_TOKEN, or as `Authorization: Bearer ...`",
    )


def unexpected(error: BaseException) -> ServiceError:
    """Log where a bug struck. Its message is left out, because that may quote a rollout."""
    where = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    structlog.get_logger().error("unexpected error", type=type(error).__name__, traceback=where)
    return ServiceError("internal_error", f"the service hit a bug ({type(error).__name__}); its log says where")
