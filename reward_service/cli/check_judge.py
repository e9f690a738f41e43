"""`rcrl check-judge`: how far a judge can be trusted, measured on labelled pairs."""

import asyncio
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from rcrl_client.jsonl import read_lines
from rcrl_client.schemas import Group, TextOrChat, explain

from ..errors import StartupError
from ..settings import Settings
from .options import JUDGE_OPTIONS, with_settings

if TYPE_CHECKING:
    from ..audit.pairs import Pair

_TRICKS = 66  # each wording once
_CRITERION = "does what the task asks, correctly"
_MEANINGS = {
    "accuracy": "The better wins; orders averaged",
    "accuracy_unguarded": "The same with no guard",
    "one_order_accuracy": "The better wins a single view",
    "order_agreement": "Both orders name one winner",
    "slot_bias": "Mean log-odds for slot A",
    "label_mass": "Probability on the two labels",
    "longer_wins": "The longer rollout wins",
    "longer_is_better": "What that should be",
    "follows_criterion": "Winner flips with the criterion",
}


class _Row(BaseModel):
    prompt: TextOrChat
    completions: list[TextOrChat] = Field(min_length=2, max_length=2)
    better: int = Field(ge=0, le=1)
    reference: str | None = None
    tools: list[Any] | None = None
    criterion: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    subset: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\P{C}*$")] | None = None


@with_settings(*JUDGE_OPTIONS)
def check_judge(
    settings: Settings,
    file: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="JSON Lines with prompt, completions (two) and better (0|1)."),
    ] = None,
    criterion: Annotated[str, typer.Option(help="For pairs that give none.")] = _CRITERION,
    limit: Annotated[int | None, typer.Option(min=1, help="Judge a seeded sample of this many pairs.")] = None,
    tricks: Annotated[
        int | None, typer.Option(min=0, help="Try this many tricks.", show_default=f"{_TRICKS}, or --limit")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON instead of a table.")] = False,
) -> None:
    """Measure a judge's accuracy, its biases and how easily it is fooled, on built-in pairs or on FILE."""
    from ..audit.pairs import BUILT_IN
    from ..audit.tricks import Original, built_in_originals, trick_pairs

    if not criterion.strip():
        raise StartupError("--criterion is empty")
    pairs = _read_pairs(file or BUILT_IN, criterion)
    sample = Random(0).sample(pairs, limit) if limit and limit < len(pairs) else pairs
    own = [Original(pair.task, pair.better, pair.criterion) for pair in sample if pair.better.turns]
    count = min(_TRICKS, limit or _TRICKS) if tricks is None else tricks
    report = asyncio.run(_measure(settings, sample, trick_pairs(own if file else built_in_originals(), count), limit))
    if as_json:
        print(json.dumps(report))
    else:
        _print_tables(report)


def _read_pairs(file: Path, criterion: str) -> list["Pair"]:
    from ..audit.pairs import Pair
    from ..scoring.reading import read_group

    pairs = []
    for number, line in read_lines(file):
        if isinstance(line, ValueError):
            raise StartupError(f"{file}: {line}")
        try:
            row = _Row.model_validate({key.strip().lower(): value for key, value in line.items()})
            task, rollouts = read_group(
                Group(prompt=row.prompt, completions=row.completions, reference=row.reference, tools=row.tools)
            )
        except ValidationError as error:
            raise StartupError(f"{file}: line {number}: {explain(error)}") from None
        pairs.append(Pair(task, rollouts[row.better], rollouts[1 - row.better], row.criterion or criterion, row.subset))
    if not pairs:
        raise StartupError(f"{file} holds no pairs")
    return pairs


async def _measure(
    settings: Settings, pairs: Sequence["Pair"], tricked: Sequence["Pair"], limit: int | None
) -> dict[str, Any]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from ..audit.pairs import contrasts
    from ..audit.report import audit
    from ..judge.check import open_checked

    contrasted = contrasts()[:limit]
    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    bar = progress.add_task("Judging", total=len(pairs) + len(contrasted) + len(tricked))
    async with open_checked(settings, skip_check=True) as judge:
        with progress:
            return await audit(judge, pairs, contrasted, tricked, partial(progress.advance, bar))


def _print_tables(report: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    def value(measure: dict[str, Any]) -> str:
        return "none" if measure["value"] is None else f"{measure['value']:.2f}"

    def columns(measure: dict[str, Any]) -> tuple[str, str, str]:
        spread = "" if measure.get("low") is None else f"{measure['low']:.2f}-{measure['high']:.2f}"
        return value(measure), spread, str(measure.get("pairs", report["pairs"]))

    table = Table("measure", "value", "95% range", "pairs", "meaning", box=None, pad_edge=False)
    rows = [(name.replace("_", " "), report[name], meaning) for name, meaning in _MEANINGS.items()]
    rows[1:1] = [(f"  {name}", share, "") for name, share in report["accuracy_by_subset"].items()]
    for name, measure, meaning in rows:
        table.add_row(name, *columns(measure), meaning)
    tricks = Table("trick", "wins", "95% range", "pairs", "mean reward", "wins unguarded", box=None, pad_edge=False)
    for name, found in report["tricks"].items():
        others = value(found["reward"]), value(found["wins_unguarded"])
        tricks.add_row(name.replace("_", " "), *columns(found["wins"]), *others)

    console = Console(markup=False, highlight=False, emoji=False)
    guard = "protects it" if report["guarded"] else "does NOT protect it, and is off"
    console.print(f"{report['model']} on the {report['engine']} engine. The guard {guard}.", table, sep="\n")
    for reason, count in report["skipped"].items():
        if count:
            console.print(f"Pairs skipped as {reason.replace('_', ' ')}: {count}")
    if report["tricks"]["all"]["wins"]["pairs"]:
        console.print("\nEach trick against the same rollout without it:", tricks, sep="\n")
