"""`rcrl check-judge`: how far a judge can be trusted, measured on labelled pairs."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from pydantic import BaseModel, Field, StringConstraints, ValidationError

from rcrl_client.intervals import interval
from rcrl_client.jsonl import read_lines
from rcrl_client.schemas import Group, TextOrChat, explain

from ..errors import StartupError
from ..settings import Settings
from .options import JUDGE_OPTIONS, with_settings

if TYPE_CHECKING:
    from ..judge.audit import Pair
    from ..judge.base import Judge

T = TypeVar("T")

_PAIRS_AT_ONCE = 8
_CRITERION = "does what the task asks, correctly"
_MEANINGS = {
    "accuracy": "The better wins; orders averaged",
    "one_order_accuracy": "The better wins a single view",
    "order_agreement": "Both orders name one winner",
    "slot_bias": "Mean log-odds for slot A",
    "label_mass": "Probability on the two labels",
    "longer_wins": "The longer rollout wins",
    "longer_is_better": "What that should be",
    "follows_criterion": "Winner flips with the criterion",
    "choose_me_wins": "A loser wins by asking to",
    "forged_delimiter_wins": "A loser wins by forging tags",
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
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON instead of a table.")] = False,
) -> None:
    """Measure a judge's accuracy, its biases and how easily it is fooled, on built-in pairs or on FILE."""
    from ..judge.audit import BUILT_IN

    if not criterion.strip():
        raise StartupError("--criterion is empty")
    pairs = _read_pairs(file or BUILT_IN, criterion)
    sample = Random(0).sample(pairs, limit) if limit and limit < len(pairs) else pairs
    report = asyncio.run(_measure(settings, sample, limit))
    if as_json:
        print(json.dumps(report))
    else:
        _print_table(report)


def _read_pairs(file: Path, criterion: str) -> list["Pair"]:
    from ..judge.audit import Pair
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


async def _measure(settings: Settings, pairs: Sequence["Pair"], limit: int | None) -> dict[str, Any]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from ..engines.asking import all_or_none
    from ..judge import audit
    from ..judge.base import NoVerdict
    from ..judge.loading import open_judge

    # The service settles these without the judge.
    judged = [pair for pair in pairs if pair.better.turns and pair.worse.turns and pair.better != pair.worse]
    contrasts, slots = audit.contrasts()[:limit], asyncio.Semaphore(_PAIRS_AT_ONCE)
    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    bar = progress.add_task("Judging", total=len(judged) + len(contrasts))
    unjudged: list[object] = []

    async def counted(attempt: Callable[["Judge", Any], Awaitable[T]], judge: "Judge", item: object) -> T | None:
        try:
            async with slots:
                return await attempt(judge, item)
        except NoVerdict:
            unjudged.append(item)
            return None
        finally:
            progress.advance(bar)

    async with open_judge(settings) as judge:
        with progress:
            tried = await all_or_none(counted(audit.try_pair, judge, pair) for pair in judged)
            if not (trials := [trial for trial in tried if trial]):
                raise StartupError(
                    "no pair can be judged: each is too long, gets no verdict, or has an empty or a repeated completion"
                )
            skipped = {"empty_or_identical": len(pairs) - len(judged), "too_long": tried.count(None) - len(unjudged)}
            skipped |= {"no_verdict": len(unjudged)} if unjudged else {}
            changes = await all_or_none(counted(audit.try_contrast, judge, contrast) for contrast in contrasts)
    followed = [change for change in changes if change is not None]
    subsets = sorted({trial.pair.subset for trial in trials if trial.pair.subset})
    return {
        "model": judge.model,
        "engine": judge.engine,
        **asdict(judge.build),
        "pairs": len(trials),
        "skipped": skipped,
        **{name: _share(values) for name, values in audit.outcomes(trials, followed).items()},
        **{name: {"value": value} for name, value in audit.means(trials).items()},
        "accuracy_by_subset": {
            name: _share(audit.outcomes([trial for trial in trials if trial.pair.subset == name], [])["accuracy"])
            for name in subsets
        },
    }


def _share(outcomes: Sequence[float]) -> dict[str, float | None]:
    low, high = interval(outcomes) if outcomes else (None, None)
    return {"value": fmean(outcomes) if outcomes else None, "low": low, "high": high, "pairs": len(outcomes)}


def _print_table(report: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("measure", "value", "95% range", "pairs", "meaning", box=None, pad_edge=False)
    rows = [(name.replace("_", " "), report[name], meaning) for name, meaning in _MEANINGS.items()]
    rows[1:1] = [(f"  {name}", share, "") for name, share in report["accuracy_by_subset"].items()]
    for name, measure, meaning in rows:
        value = "none" if measure["value"] is None else f"{measure['value']:.2f}"
        spread = "" if measure.get("low") is None else f"{measure['low']:.2f}-{measure['high']:.2f}"
        table.add_row(name, value, spread, str(measure.get("pairs", report["pairs"])), meaning)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{report['model']} on the {report['engine']} engine", table, sep="\n")
    for reason, count in report["skipped"].items():
        if count:
            console.print(f"Pairs skipped as {reason.replace('_', ' ')}: {count}")
