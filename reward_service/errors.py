"""The one error that the service turns into a reply."""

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
