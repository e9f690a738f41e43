"""The fence around monitoring."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from ..errors import ServiceError, unexpected


@contextmanager
def never_fatal(run: str, undo: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Log a failure, `undo` what was half done, and go on."""
    try:
        yield
    except Exception as error:
        undo()
        failure = error if isinstance(error, ServiceError) else unexpected(error)
        structlog.get_logger().error("monitoring failed; the reward stands", run=run, message=failure.message)
