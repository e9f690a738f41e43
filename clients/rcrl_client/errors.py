"""Every error that the client raises."""

from .schemas import STATUS


class RcrlError(Exception):
    """The root of the tree. `code` is the service's error code, or one of the client's own."""

    def __init__(self, message: str, code: str = "error", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.retry_after = retry_after


class InvalidRequest(RcrlError):
    """The request is wrong, and sending it again will not help."""


class ContentRefused(InvalidRequest):
    """This group cannot be judged (it is too long, say), though others can."""


class AccessDenied(RcrlError):
    """The token is missing or wrong."""


class NotFound(RcrlError):
    """No such run."""


class Conflict(RcrlError):
    """The run's reward changed, its state was lost, another trainer has it, or an id came with another body."""


class Unavailable(RcrlError):
    """The service, its judge or its store stayed down for longer than the client's patience."""


class QuotaExhausted(RcrlError):
    """The judge's provider wants payment, or its quota is spent. It is not retried."""


class ReplyTimeout(RcrlError):
    """The service took the request and did not reply in time. It is not retried."""


class TrainingStopped(RcrlError):
    """An adapter found that going on would waste the run."""


_BY_STATUS: dict[int, type[RcrlError]] = {
    401: AccessDenied,
    402: QuotaExhausted,
    403: AccessDenied,
    404: NotFound,
    408: Unavailable,
    409: Conflict,
    413: ContentRefused,
    429: Unavailable,
}


def error_for(code: str, message: str, status: int | None = None, retry_after: float | None = None) -> RcrlError:
    status = status or STATUS.get(code, 500)
    kind = _BY_STATUS.get(status, Unavailable if status >= 500 else InvalidRequest)
    return (ContentRefused if code in ("rollout_too_long", "judge_refused") else kind)(message, code, retry_after)
