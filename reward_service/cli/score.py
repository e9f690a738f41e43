"""`rcrl score`: a file of groups in, a line of JSON out for each."""

import asyncio
import json
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from rcrl_client import AsyncClient, Conflict, Group, InvalidRequest, NotFound, RunSettings
from rcrl_client.client import run_settings
from rcrl_client.jsonl import read_lines

from ..curriculum.plan import Plan
from ..curriculum.seeding import digest
from ..errors import StartupError
from ..settings import Settings
from .connect import connect
from .options import JUDGE_OPTIONS, Url, with_settings

IN_FLIGHT = 16
# A file of captured requests names the live run that they went to, which scoring it must not touch.
FIELDS = Group.model_fields.keys() - {"run", "fingerprint"}

Line = tuple[int, dict[str, Any] | ValueError]


@with_settings(*JUDGE_OPTIONS, "skip_judge_check")
def score(
    settings: Settings,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="JSON Lines, one group a line.")],
    url: Url = None,
    step: Annotated[int | None, typer.Option(min=0, help="For lines with none. Default: the last stage.")] = None,
    rubric: Annotated[str | None, typer.Option(help="creative_writing, health or a rubric file.")] = None,
    mode: Annotated[str | None, typer.Option(metavar="pairwise|swiss|absolute")] = None,
    verdicts: Annotated[str | None, typer.Option(metavar="soft|hard")] = None,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut rollouts that do not fit the judge.")] = False,
    run: Annotated[str | None, typer.Option(help="Score in this existing run, under its settings.")] = None,
) -> None:
    """Score a file of groups, and print a line of JSON for each.

    Without --url, it starts a private service. The exit status is 1 if any line failed.
    """
    options = {"rubric": rubric, "mode": mode, "verdicts": verdicts, "truncate": truncate}
    chosen = {name: value for name, value in options.items() if value}
    if run and (chosen or not url):
        raise StartupError("--run needs --url, and takes its rubric, mode, verdicts and truncation from that run")
    scratch = None if run else run_settings(**chosen, keep_rollouts=False)
    if scratch and step is None:
        plan = Plan.of(scratch)
        step = plan.max_steps * (plan.stage_count - 1)
    total = sum(1 for _ in read_lines(file)) if file.is_file() else None  # A pipe can be read only once.
    if total == 0:
        raise StartupError(f"{file} holds no groups")
    with connect(url, settings) as (address, token):
        outputs = _outputs(AsyncClient(address, token), read_lines(file), step, run, scratch)
        failed, total = asyncio.run(_print(outputs, total))
    if failed:
        sys.exit(f"rcrl: {failed} of {total} lines failed")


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
    client: AsyncClient, lines: Iterable[Line], step: int | None, run: str | None, scratch: RunSettings | None
) -> AsyncIterator[dict[str, Any]]:
    """In the file's order, with several lines in flight."""
    window: deque[asyncio.Task[dict[str, Any]]] = deque()
    known = set(FIELDS)
    async with client:
        if scratch:
            # Named by what defines its reward, so that a shared service gathers one such run and not one a call.
            run = f"score-{digest(scratch, (await client.judge()).model)[:8]}"
            await client.put_run(run, **scratch.model_dump())
        try:
            for number, row in lines:
                if isinstance(row, dict) and (extra := sorted(_fields(row).keys() - known)):
                    print(f"Keys ignored, from line {number} on: {json.dumps(extra)}", file=sys.stderr)
                    known.update(extra)
                window.append(asyncio.create_task(_score_line(client, (number, row), {"step": step, "run": run})))
                if len(window) == IN_FLIGHT:
                    yield await window.popleft()
            while window:
                yield await window.popleft()
        finally:
            for task in window:
                task.cancel()
            await asyncio.gather(*window, return_exceptions=True)


async def _score_line(client: AsyncClient, line: Line, defaults: dict[str, Any]) -> dict[str, Any]:
    number, row = line
    if isinstance(row, ValueError):
        return {"line": number, "id": None, "error": {"code": "invalid_request", "message": str(row)}}
    fields = {key: value for key, value in _fields(row).items() if key in FIELDS and value is not None}
    # A file's id labels its row. As the request's id, it would refuse the same row at another step.
    label = {"line": number, "id": fields.pop("id", None)}
    try:
        [outcome] = await client.score_groups([defaults | fields])
        if isinstance(outcome, InvalidRequest):
            raise outcome
    except (InvalidRequest, NotFound, Conflict) as error:
        return label | {"error": {"code": error.code, "message": f"line {number}: {error}"}}
    return label | outcome.model_dump(mode="json")


def _fields(row: dict[str, Any]) -> dict[str, Any]:
    """Keys in any letter case, and HealthBench's name for `criteria`."""
    fields = {key.strip().lower(): value for key, value in row.items()}
    if "rubrics" in fields and "criteria" not in fields:
        fields["criteria"] = fields.pop("rubrics")
    return fields
