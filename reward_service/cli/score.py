"""`rcrl score`: a file of groups in, a line of JSON out for each."""

import asyncio
import json
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rcrl_client import AsyncClient, Conflict, Criterion, Group, InvalidRequest, NotFound, Result, RunSettings
from rcrl_client.digest import digest
from rcrl_client.encoding import run_settings
from rcrl_client.jsonl import read_lines

from ..curriculum.plan import Plan
from ..errors import StartupError
from ..settings import Settings
from .local import local_scorer
from .options import JUDGE_OPTIONS, Url, with_settings

IN_FLIGHT = 16
# A file of captured requests names the live run that they went to, which scoring it must not touch.
FIELDS = Group.model_fields.keys() - {"run", "fingerprint"}

Line = tuple[int, dict[str, Any] | ValueError]
ScoreGroups = Callable[[list[dict[str, Any]]], Awaitable[list[Result | InvalidRequest]]]


@with_settings(*JUDGE_OPTIONS, "skip_judge_check")
def score(
    settings: Settings,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="JSON Lines, one group a line.")],
    url: Url = None,
    step: Annotated[int | None, typer.Option(min=0, help="For lines with none. Default: the whole rubric.")] = None,
    rubric: Annotated[str | None, typer.Option(help="creative_writing, health or a rubric file.")] = None,
    mode: Annotated[str | None, typer.Option(metavar="pairwise|swiss|absolute")] = None,
    verdicts: Annotated[str | None, typer.Option(metavar="soft|hard")] = None,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut rollouts that do not fit the judge.")] = False,
    guard: Annotated[bool | None, typer.Option(help="Insist on the guard, or turn it off.", show_default=False)] = None,
    run: Annotated[str | None, typer.Option(help="Score in this existing run, under its settings.")] = None,
) -> None:
    """Score a file of groups, and print a line of JSON for each.

    Without --url, it loads the judge itself. The exit status is 1 if any line failed.
    """
    options = {"rubric": rubric, "mode": mode, "verdicts": verdicts, "truncate": truncate}
    chosen: dict[str, Any] = {name: value for name, value in options.items() if value}
    chosen |= {} if guard is None else {"guard": guard}
    if run and (chosen or not url):
        raise StartupError("--run needs --url, and takes its rubric and other settings from that run")
    scratch = None if run else run_settings(**chosen, keep_rollouts=False)
    # With no step there is no curriculum: the rubric is the line's own criteria, at its own weights.
    whole = Plan.of(scratch).criteria if scratch else None
    total = sum(1 for _ in read_lines(file)) if file.is_file() else None  # A pipe can be read only once.
    if total == 0:
        raise StartupError(f"{file} holds no groups")
    with ExitStack() as stack:
        scoring: AbstractAsyncContextManager[ScoreGroups]
        if url:
            scoring = _remote(url, settings, run, scratch)
        else:
            scorer = stack.enter_context(local_scorer(settings))
            scoring = nullcontext(partial(scorer.ascore_groups, **scratch.model_dump() if scratch else {}))
        failed, total = asyncio.run(_print(_outputs(scoring, read_lines(file), step, whole), total))
    if failed:
        sys.exit(f"rcrl: {failed} of {total} lines failed")


@asynccontextmanager
async def _remote(
    url: str, settings: Settings, run: str | None, scratch: RunSettings | None
) -> AsyncIterator[ScoreGroups]:
    if settings.model:
        print("The service at --url has its own judge; --model and the like are not used.", file=sys.stderr)
    async with AsyncClient(url, settings.read_token()) as client:
        if scratch:
            # Named by what defines its reward, so that a shared service gathers one such run and not one a call.
            judge = (await client.judge()).model_dump(include={"model", "revision", "depth", "int8"})
            run = f"score-{digest(scratch, judge)[:8]}"
            await client.put_run(run, **scratch.model_dump())
        yield lambda groups: client.score_groups([group | {"run": run} for group in groups])


async def _print(outputs: AsyncIterator[dict[str, Any]], total: int | None) -> tuple[int, int]:
    """Return how many lines failed, and how many there were."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    # Results go through the bar's console only when they would land on its terminal anyway.
    with Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty()) as progress:
        bar, failed, done = progress.add_task("Scoring", total=total), 0, 0
        async for output in outputs:
            print(json.dumps(output), flush=True)
            if "error" in output:
                failed += 1
                console.print(output["error"]["message"])
            done += 1
            progress.advance(bar)
    return failed, done


async def _outputs(
    scoring: AbstractAsyncContextManager[ScoreGroups],
    lines: Iterable[Line],
    step: int | None,
    whole: list[Criterion] | None,
) -> AsyncIterator[dict[str, Any]]:
    """In the file's order, with several lines in flight."""
    window: deque[asyncio.Task[dict[str, Any]]] = deque()
    named: set[str] = set()
    async with scoring as score_groups:
        try:
            for number, row in lines:
                if isinstance(row, dict) and (extra := sorted(_fields(row).keys() - _used(row).keys() - named)):
                    print(f"Keys ignored, from line {number} on: {json.dumps(extra)}", file=sys.stderr)
                    named.update(extra)
                window.append(asyncio.create_task(_score_line(score_groups, (number, row), step, whole)))
                if len(window) == IN_FLIGHT:
                    yield await window.popleft()
            while window:
                yield await window.popleft()
        finally:
            for task in window:
                task.cancel()
            await asyncio.gather(*window, return_exceptions=True)


async def _score_line(
    score_groups: ScoreGroups, line: Line, step: int | None, whole: list[Criterion] | None
) -> dict[str, Any]:
    number, row = line
    if isinstance(row, ValueError):
        return {"line": number, "id": None, "error": {"code": "invalid_request", "message": str(row)}}
    fields = {key: value for key, value in _used(row).items() if value is not None}
    # A file's id labels its row. As the request's id, it would refuse the same row at another step.
    label = {"line": number, "id": fields.pop("id", None)}
    defaults = {"step": 0, "criteria": whole} if whole and fields.get("step", step) is None else {"step": step}
    try:
        [outcome] = await score_groups([defaults | fields])
        if isinstance(outcome, InvalidRequest):
            raise outcome
    except (InvalidRequest, NotFound, Conflict) as error:
        return label | {"error": {"code": error.code, "message": f"line {number}: {error}"}}
    return label | outcome.model_dump(mode="json")


def _used(row: dict[str, Any]) -> dict[str, Any]:
    """Data sets often have a bare list of `scores`, which is not the group's field of that name."""
    fields = _fields(row)
    own = FIELDS if isinstance(fields.get("scores"), dict | None) else FIELDS - {"scores"}
    return {key: value for key, value in fields.items() if key in own}


def _fields(row: dict[str, Any]) -> dict[str, Any]:
    """Keys in any letter case, and HealthBench's name for `criteria`."""
    fields = {key.strip().lower(): value for key, value in row.items()}
    if "rubrics" in fields and "criteria" not in fields:
        fields["criteria"] = fields.pop("rubrics")
    return fields
