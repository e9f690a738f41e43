"""The synchronous client: the asynchronous one, run on a thread of its own."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .client import AsyncClient

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop a process. The key matters because threads do not survive a fork."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rcrl-client", daemon=True).start()
    return loop


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on this process's loop, from any other thread."""
    future = asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, it must not go on in the background.


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wait_for(method(self._bound(), *args, **kwargs))

    return call


class Client:
    """`AsyncClient` without the `await`, with the same arguments. Threads may share one, and it survives a fork."""

    def __init__(self, url: str | None = None, token: str | None = None, **options: Any) -> None:
        self._make = partial(AsyncClient, url, token, **options)
        self._by_process: dict[int, AsyncClient] = {}
        self._bound()
        _loop(os.getpid())  # Before threads can race to make it.

    def _bound(self) -> AsyncClient:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, self._make())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.aclose)
    score_group = _blocking(AsyncClient.score_group)
    score_groups = _blocking(AsyncClient.score_groups)
    put_run = _blocking(AsyncClient.put_run)
    start_run = _blocking(AsyncClient.start_run)
    amend_run = _blocking(AsyncClient.amend_run)
    get_run = _blocking(AsyncClient.get_run)
    list_runs = _blocking(AsyncClient.list_runs)
    delete_run = _blocking(AsyncClient.delete_run)
    history = _blocking(AsyncClient.history)
    rewind = _blocking(AsyncClient.rewind)
    steer = _blocking(AsyncClient.steer)
    judge = _blocking(AsyncClient.judge)
    rubrics = _blocking(AsyncClient.rubrics)
