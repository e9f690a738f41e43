"""One structured log on standard error, for the service and for the libraries under it."""

import logging
import os
import sys
from contextlib import suppress

import structlog


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    # Only warnings from libraries: below that, httpx logs each URL, and an engine's can hold a key.
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    logging.getLogger("reward_service").setLevel(logging.INFO)


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log = structlog.get_logger()
        level = record.levelno
        write = log.error if level >= logging.ERROR else log.warning if level >= logging.WARNING else log.info
        write(record.getMessage(), source=record.name)


class _Stderr:
    def write(self, line: str) -> None:
        # A full disk or a closed pipe under the log must not fail a request.
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))

    debug = info = warning = error = write
