"""The asynchronous client, which holds the logic of both."""

import asyncio
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Self, TypeVar

import httpx

from .connection import Connection
from .encoding import GroupEncoder, parse_reply, run_settings, to_body, validated
from .errors import ContentRefused, InvalidRequest, RcrlError, Unavailable, error_for
from .schemas import (
    Amendment,
    Failure,
    Group,
    History,
    JudgeInfo,
    Result,
    Results,
    Rewind,
    Rubric,
    Run,
    RunName,
    StageAction,
    Start,
)

T = TypeVar("T")
Text = str | Sequence[Any]

CHUNK_GROUPS = 16
CHUNK_BYTES = 2 * 2**20
# Enough to keep eight judge servers busy, and less than a service holds at once.
GROUPS_IN_FLIGHT = 64
BYTES_IN_FLIGHT = 96 * 2**20


class AsyncClient:
    """A client of one rcrl service.

    `url` and `token` default to `RCRL_URL` and `RCRL_TOKEN` (or the file `RCRL_TOKEN_FILE`). A service that this
    account started without a token needs none. `timeout` is how many seconds one reply may take. `patience` is how
    many seconds of failures are retried, from the last progress.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 4 * 3600,
        patience: float = 120,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        url = url or os.environ.get("RCRL_URL") or "http://127.0.0.1:8000"
        self._connection = Connection(url, token, timeout, patience, transport)
        self._encoder = GroupEncoder()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def score_group(
        self, /, prompt: Text, completions: Sequence[Text], step: int | None = None, **fields: Any
    ) -> Result:
        """Score one group. `fields` are the other fields of `Group`."""
        group = validated(Group, {"prompt": prompt, "completions": completions, "step": step, **fields})
        result = await self._call(Result, "POST", "/score_group", self._encoder.encode(group))
        self._connection.note_progress()
        self._encoder.note(group.run, result)
        return result

    async def score_groups(self, groups: Sequence[Group | Mapping[str, Any]]) -> list[Result | InvalidRequest]:
        """Score any number of groups, in chunks. A group that is at fault has its error in its place; others raise."""
        outcomes: dict[int, Result | InvalidRequest] = {}

        def bodies() -> Iterator[tuple[int, bytes]]:
            for position, group in enumerate(groups):
                try:
                    yield position, self._encoder.encode(validated(Group, group))
                except InvalidRequest as error:
                    outcomes[position] = error

        sending: dict[asyncio.Task[None], list[int]] = {}  # each chunk's groups, by size
        try:
            async with asyncio.TaskGroup() as workers:
                for chunk in _chunks(bodies()):
                    sizes = [len(body) for body in chunk.values()]
                    while sending and _too_much([*sizes, *chain(*sending.values())]):
                        for task in (await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED))[0]:
                            del sending[task]
                    sending[workers.create_task(self._score_chunk(chunk, outcomes))] = sizes
                    await asyncio.sleep(0)  # It goes on its way while the next is encoded.
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            for position, outcome in outcomes.items():
                if isinstance(outcome, Result):
                    sent = groups[position]
                    self._encoder.note(sent.run if isinstance(sent, Group) else sent.get("run", "default"), outcome)
        return [outcomes[position] for position in range(len(groups))]

    async def put_run(self, /, name: str, **settings: Any) -> Run:
        """Create a run, or confirm it. `settings` are those of `RunSettings`; `rubric` may also be a file's path."""
        return await self._call(Run, "PUT", _run_path(name), to_body(run_settings(**settings)))

    async def start_run(
        self,
        /,
        name: str,
        step: int = 0,
        *,
        overwrite: bool = False,
        groups_per_episode: int | None = None,
        dry_run: bool = False,
        **settings: Any,
    ) -> Run:
        """Become the run's one trainer, from `step` on. Send the fingerprint that this returns with every group.

        `settings` are as for `put_run`. With none, a run that exists keeps its own.
        """
        start = {"trainer": uuid.uuid4().hex, "step": step, "settings": run_settings(**settings) if settings else None}
        start |= {"overwrite": overwrite, "groups_per_episode": groups_per_episode, "dry_run": dry_run}
        run = await self._call(Run, "POST", f"{_run_path(name)}/start", to_body(validated(Start, start)))
        if not dry_run:
            self._encoder.forget(name)
        return run

    async def amend_run(self, name: str, *, rubric: Any = None, adopt_judge: bool = False) -> Run:
        """Change a run's reward on purpose, and keep its place and history.

        `rubric` is the whole new rubric, given as to `put_run`. With none, the run adopts the service's judge.
        """
        criteria = None if rubric is None else run_settings(rubric=rubric).rubric
        amendment = validated(Amendment, {"rubric": criteria, "adopt_judge": adopt_judge})
        return await self._call(Run, "PATCH", _run_path(name), to_body(amendment))

    async def get_run(self, name: str) -> Run:
        return await self._call(Run, "GET", _run_path(name))

    async def list_runs(self) -> list[Run]:
        return await self._call(list[Run], "GET", "/runs")

    async def delete_run(self, name: str) -> None:
        await self._request("DELETE", _run_path(name))

    async def history(self, name: str, *, start: int = 0, points: int = 500) -> History:
        return await self._call(History, "GET", f"{_run_path(name)}/history", start=start, points=points)

    async def rewind(self, name: str, step: int) -> Run:
        """Resume at `step`: set the group count to it, and forget later stage boundaries and history."""
        run = await self._call(Run, "POST", f"{_run_path(name)}/rewind", to_body(validated(Rewind, {"step": step})))
        self._encoder.forget(name)
        return run

    async def steer(self, name: str, action: str) -> Run:
        """`hold` the run at its stage, `release` it, or `advance` it to the next."""
        body = to_body(validated(StageAction, {"action": action}))
        # One attempt only: a repeated `advance` could skip a stage.
        return parse_reply(Run, await self._connection.send("POST", f"{_run_path(name)}/stage", body))

    async def judge(self) -> JudgeInfo:
        return await self._call(JudgeInfo, "GET", "/judge")

    async def rubrics(self) -> list[Rubric]:
        return await self._call(list[Rubric], "GET", "/rubrics")

    async def _score_chunk(self, pending: dict[int, bytes], outcomes: dict[int, Result | InvalidRequest]) -> None:
        async def attempt() -> None:
            body = b'{"groups":[' + b",".join(pending.values()) + b"]}"
            results = parse_reply(Results, await self._connection.send("POST", "/score_groups", body)).results
            errors: list[RcrlError] = []
            for position, result in zip(list(pending), results, strict=True):
                outcome = error_for(result.error.code, result.error.message) if isinstance(result, Failure) else result
                if isinstance(outcome, Result | InvalidRequest):
                    outcomes[position] = outcome
                    del pending[position]
                    self._connection.note_progress()
                else:
                    errors.append(outcome)
            if errors:
                raise min(errors, key=lambda error: isinstance(error, Unavailable))

        try:
            await self._connection.persist(attempt)
        except InvalidRequest as error:
            if not (isinstance(error, ContentRefused) or error.code == "invalid_request"):
                raise
            # Each group is well formed, so one of them is too large or too deeply nested for a body.
            if len(pending) == 1:
                outcomes.update(dict.fromkeys(pending, ContentRefused(error.message, error.code)))
            else:
                for position, body in pending.items():
                    await self._score_chunk({position: body}, outcomes)

    async def _request(self, method: str, path: str, body: bytes | None = None, **query: Any) -> bytes:
        async def attempt() -> bytes:
            return await self._connection.send(method, path, body, **query)

        return await self._connection.persist(attempt)

    async def _call(self, kind: type[T], method: str, path: str, body: bytes | None = None, **query: Any) -> T:
        return parse_reply(kind, await self._request(method, path, body, **query))


def _run_path(name: str) -> str:
    return f"/runs/{validated(RunName, name, 'run name: ')}"


def _too_much(sizes: Sequence[int]) -> bool:
    return len(sizes) > GROUPS_IN_FLIGHT or sum(sizes) > BYTES_IN_FLIGHT


def _chunks(bodies: Iterator[tuple[int, bytes]]) -> Iterator[dict[int, bytes]]:
    chunk: dict[int, bytes] = {}
    for position, body in bodies:
        if chunk and (len(chunk) == CHUNK_GROUPS or sum(map(len, chunk.values())) + len(body) > CHUNK_BYTES):
            yield chunk
            chunk = {}
        chunk[position] = body
    if chunk:
        yield chunk
