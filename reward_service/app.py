"""Wire the judge, the store and the routes together, and serve them."""

import os
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict

import structlog
import uvicorn
from fastapi import FastAPI

from .api.access import Access
from .api.application import create_api
from .api.link import dashboard_link
from .api.token_file import create_token_file
from .errors import StartupError
from .judge.base import Judge
from .judge.check import open_checked
from .judge.loading import Host
from .logs import configure_logs
from .runs.records import JudgeIdentity
from .runs.runs import Runs
from .scoring.screening import rules_id
from .service.rewards import RewardService
from .settings import Settings
from .store.opening import open_backend

log = structlog.get_logger()


@asynccontextmanager
async def open_app(settings: Settings, judge: Judge | None = None) -> AsyncIterator[FastAPI]:
    """The service as an ASGI app. A `judge` replaces the one that the settings describe."""
    access = Access.of(_given_token(settings), settings.host, settings.port)
    async with AsyncExitStack() as stack:
        backend = await stack.enter_async_context(open_backend(settings.store, settings.store_password_file))
        host = Host(backend, _fail)
        judge = progress_judge = judge or await stack.enter_async_context(
            open_checked(settings, settings.skip_judge_check, host)
        )
        if second := settings.progress_judge():
            progress_judge = await stack.enter_async_context(open_checked(second, settings.skip_judge_check, host))
        service = RewardService(
            judge,
            progress_judge,
            Runs(backend, _identity(judge)),
            max_queued=settings.max_queued_groups,
            grace=settings.disconnect_grace,
            servers=len(settings.engine_urls),
        )
        stack.push_async_callback(service.runs.scrubber.aclose)
        stack.push_async_callback(service.in_flight.aclose)
        log.info(
            "judge ready",
            model=judge.model,
            engine=judge.engine,
            **asdict(judge.build),
            guarded=judge.thresholds is not None,
            context_length=judge.context_length,
        )
        yield create_api(service, access)


async def serve(settings: Settings, judge: Judge | None = None) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests in progress."""
    configure_logs(settings.log_level)
    # uvicorn raises the signal again once it has drained. As an exit, that still closes the judge and the store.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if settings.exit_with_parent:
        threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()
    with _bind(settings.host, settings.port) as listener:
        async with open_app(settings, judge) as app:
            config = uvicorn.Config(
                app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_keep_alive=75
            )
            log.info("serving", host=settings.host, port=settings.port)
            if not settings.exit_with_parent:  # The program that started it has the output to itself.
                with suppress(OSError):
                    print("Dashboard:", dashboard_link(app.state.access, on_terminal=os.isatty(1)), flush=True)
            await uvicorn.Server(config).serve([listener])


def _identity(judge: Judge) -> JudgeIdentity:
    guard = rules_id() if judge.thresholds else None
    return JudgeIdentity(model=judge.model, layout=judge.layout, guard=guard, **asdict(judge.build))


def _given_token(settings: Settings) -> str | None:
    if settings.token_file and not settings.token:
        try:
            create_token_file(settings.token_file)
        except OSError as error:
            raise StartupError(f"cannot write the token file: {error}") from None
    return settings.read_token()


def _bind(host: str, port: int) -> socket.socket:
    """Take the port before the judge loads, so that a clash shows at once. Nothing listens until all is ready."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise StartupError(f"cannot listen on {host} port {port}: {error.strerror}; see --host and --port") from None
    return listener


def _fail() -> None:
    """End the process, so that whatever runs it starts a new one. Clients retry, as they do after any crash."""
    os._exit(1)


def _stop_when_stdin_closes() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
