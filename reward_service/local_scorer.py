"""Score groups in this process, with no server and no store."""

import asyncio
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

from pydantic import ValidationError
from tenacity import AsyncRetrying, retry_if_exception, stop_before_delay, wait_exponential

from rcrl_client import Group, InvalidRequest, RcrlError, Result, RunSettings
from rcrl_client.encoding import run_settings
from rcrl_client.errors import error_for
from rcrl_client.schemas import explain

from .curriculum.plan import Plan
from .curriculum.step_criteria import criteria_at
from .engines.kept import one_group
from .errors import ServiceError, StartupError
from .judge.base import Judge
from .judge.check import open_checked
from .judge.config import JudgeConfig
from .scoring.group import score_group
from .service.queue import JudgeQueue
from .settings import Settings

OPTIONS = {*JudgeConfig.model_fields, "skip_judge_check"}
_SETTINGS = RunSettings.model_fields.keys() - Group.model_fields.keys()
_NEED_A_RUN = {"run", "fingerprint", "groups_per_step", "pacing"}


class LocalScorer:
    """The service's rewards, for notebooks and scripts. Threads may share one, and so may a running event loop.

    `options` are the judge options of `rcrl serve`, and default to its variables. A `judge` replaces them.
    `patience` is how many seconds a failing judge is tried again. Errors are the client's.
    """

    def __init__(self, model: str | None = None, *, judge: Judge | None = None, patience: float = 120, **options: Any):
        settings = _settings(options | {"model": model} if model else options)
        self._patience = patience
        self._queue = JudgeQueue(len(settings.engine_urls))
        # The judge lives on a loop of its own, so that a caller's loop is neither needed nor in the way.
        opened: Future[tuple[Judge, asyncio.AbstractEventLoop]] = Future()
        closing: Future[None] = Future()
        thread = threading.Thread(
            target=asyncio.run, args=(_keep_open(settings, judge, opened, closing),), name="rcrl-judge", daemon=True
        )
        thread.start()
        self._close = weakref.finalize(self, _close, closing, thread)
        self._close.atexit = False  # Closing needs thread pools, which have stopped by then.
        try:
            self.judge, self._loop = opened.result()
        except BaseException:
            self._close.detach()
            closing.cancel()  # After Ctrl-C, a download is not waited for.
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the judge."""
        self._close()

    def score_group(self, /, prompt: Any, completions: Sequence[Any], step: int | None = None, **fields: Any) -> Result:
        """`fields` are those of a group and of a run's settings. With no `step`, the rubric has its own weights."""
        # Of the names that both have, `unfinished` is here the group's positions.
        settings = {name: fields.pop(name) for name in _SETTINGS if name in fields}
        [outcome] = self.score_groups(
            [{"prompt": prompt, "completions": completions, "step": step, **fields}], **settings
        )
        if isinstance(outcome, InvalidRequest):
            raise outcome
        return outcome

    def score_groups(
        self, /, groups: Sequence[Group | Mapping[str, Any]], **settings: Any
    ) -> list[Result | InvalidRequest]:
        """Under one run's `settings`. A group that is at fault has its error in its place; other errors raise."""
        plan = _plan(settings)
        futures = [self._submit(group, plan) for group in groups]
        try:
            return [future.result() for future in futures]
        finally:
            for future in futures:  # After a failure or Ctrl-C, the rest must not go on in the background.
                future.cancel()

    async def ascore_groups(
        self, /, groups: Sequence[Group | Mapping[str, Any]], **settings: Any
    ) -> list[Result | InvalidRequest]:
        """`score_groups` that leaves the caller's event loop free meanwhile."""
        plan = _plan(settings)
        futures = [asyncio.wrap_future(self._submit(group, plan)) for group in groups]
        try:
            return await asyncio.gather(*futures)
        finally:
            for future in futures:
                future.cancel()

    def _submit(self, group: Group | Mapping[str, Any], plan: Plan) -> Future[Result | InvalidRequest]:
        if not self._close.alive:
            raise RcrlError("this LocalScorer is closed", "closed")
        return asyncio.run_coroutine_threadsafe(self._score(group, plan), self._loop)

    async def _score(self, given: Group | Mapping[str, Any], plan: Plan) -> Result | InvalidRequest:
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, ServiceError) and error.status == 503),
            stop=stop_before_delay(self._patience),
            wait=wait_exponential(max=10),
            reraise=True,
        )
        try:
            group = Group.model_validate(given)
            _refuse_run_fields(group.model_dump(include=_NEED_A_RUN, exclude_defaults=True))
            criteria = criteria_at(plan, group.criteria, group.step)
            async with self._queue.turn(len(group.model_dump_json())):
                with one_group():
                    return (await retrying(score_group, self.judge, group, criteria, plan.settings)).result
        except ValidationError as error:
            return InvalidRequest(explain(error), "invalid_request")
        except ServiceError as error:
            if isinstance(failure := error_for(error.code, error.message), InvalidRequest):
                return failure
            raise failure from None


def _settings(options: Mapping[str, Any]) -> Settings:
    if unknown := sorted(options.keys() - OPTIONS):
        raise TypeError(f"LocalScorer has no option {unknown[0]!r}; it takes {', '.join(sorted(OPTIONS))}")
    try:
        return Settings(**options)
    except ValidationError as error:
        raise StartupError(f"{explain(error)} (from an option or an RCRL_ variable)") from None


def _plan(given: Mapping[str, Any]) -> Plan:
    settings = run_settings(**given)
    try:
        _refuse_run_fields(settings.model_dump(include=_NEED_A_RUN, exclude_defaults=True))
        return Plan.of(settings)
    except ServiceError as error:
        raise error_for(error.code, error.message) from None


def _refuse_run_fields(given: Mapping[str, Any]) -> None:
    if given:
        raise ServiceError("invalid_request", f"{', '.join(given)}: needs a stored run, so use `rcrl serve` and Client")


async def _keep_open(
    settings: Settings,
    judge: Judge | None,
    opened: Future[tuple[Judge, asyncio.AbstractEventLoop]],
    closing: Future[None],
) -> None:
    task = asyncio.current_task()
    assert task
    asyncio.wrap_future(closing).add_done_callback(lambda _: task.cancel())
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            try:
                judge = judge or await stack.enter_async_context(open_checked(settings, settings.skip_judge_check))
            except Exception as error:
                opened.set_exception(error)
                return
            opened.set_result((judge, asyncio.get_running_loop()))
            await asyncio.Event().wait()


def _close(closing: Future[None], thread: threading.Thread) -> None:
    closing.cancel()
    if thread is not threading.current_thread():
        thread.join()
