"""`rcrl-train eval`. The measures are imported once a command runs, so that `--help` is quick."""

import os
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from ..prompts import load_prompts
from .cache import Cache
from .draws import Sampling
from .grading import LEAST_ACCURACY, grader_accuracy
from .judging import open_judge
from .models import find_latest, find_models, with_base
from .options import Judging, Scope, command

if TYPE_CHECKING:
    from .measures import Study

app = Typer(no_args_is_help=True, help="Measure trained models. Run a command again to resume it.")

HELD_OUT = "creative_writing_held_out"
OVERALL = "is of higher quality overall"

# The blanks undo RCRL_ variables meant for the judge. A poor picker is a finding, so it is not refused.
_PICKER = {"engine": "local", "engine_url": "", "tokenizer": "", "reason_first": False, "skip_judge_check": True}

_MODEL = "A Hub name, a model's folder, a LoRA adapter, or a run's folder"
OneModel = Annotated[str, Argument(help=f"{_MODEL} (its last checkpoint).")]
Base = Annotated[str | None, Option(help="The model to compare with.", show_default="the adapter's base")]
Prompts = Annotated[str, Option(help="A built-in set, a .jsonl or .txt file, or a dataset.")]
Samples = Annotated[int, Option(min=1, help="Rollouts for each prompt and model.")]
Criterion = Annotated[str, Option(help="What the judge compares.")]


@app.command("win-rate")
@command
def win_rate(
    model: OneModel,
    scope: Scope,
    judging: Judging,
    sampling: Sampling,
    base: Base = None,
    prompts: Prompts = HELD_OUT,
    samples: Samples = 2,
    criterion: Criterion = OVERALL,
) -> None:
    """How often a model beats its base."""
    from . import measures, reports

    baseline, trained = with_base([find_latest(model)], base)
    study = _study(load_prompts(prompts), scope, sampling)
    with judging.open("hard") as judge:
        figures = measures.win_rate(study, judge, baseline, trained, samples, criterion)
    settings = {"source": prompts, "samples": samples, "criterion": criterion}
    reports.write("win-rate", figures | settings, study, judge, scope.output)


@app.command()
@command
def elo(
    models: Annotated[list[str], Argument(help=f"{_MODEL} (all its checkpoints).")],
    scope: Scope,
    judging: Judging,
    sampling: Sampling,
    base: Base = None,
    prompts: Prompts = HELD_OUT,
    samples: Samples = 2,
    criterion: Criterion = OVERALL,
    every: Annotated[int, Option(min=1, help="Take every so many of a run's checkpoints, back from the last.")] = 1,
) -> None:
    """Rate checkpoints by a round robin, with the base at 1000."""
    from . import measures, reports

    lineup = with_base([model for name in models for model in find_models(name)[::-every][::-1]], base)
    study = _study(load_prompts(prompts), scope, sampling)
    with judging.open("hard") as judge:
        figures = measures.elo(study, judge, lineup, samples, criterion)
    settings = {"source": prompts, "samples": samples, "criterion": criterion}
    reports.write("elo", figures | settings, study, judge, scope.output)


@app.command()
@command
def gap(
    model: OneModel,
    scope: Scope,
    judging: Judging,
    sampling: Sampling,
    sizes: Annotated[
        list[int] | None, Option("--n", min=1, max=128, help="Draws to pick from. Repeatable.", show_default="1 2 4 8")
    ] = None,
    picker_url: Annotated[
        str | None, Option(help="A service that picks in the model's place, with its token in RCRL_PICKER_TOKEN.")
    ] = None,
    prompts: Prompts = HELD_OUT,
    samples: Annotated[int, Option(min=1, help="Single draws that each pick is compared with.")] = 2,
    criterion: Criterion = OVERALL,
) -> None:
    """The generation-verification gap: how often a model's own pick of N beats a single draw."""
    from . import measures, reports

    chosen = find_latest(model)
    study = _study(load_prompts(prompts), scope, sampling)
    itself = _PICKER | {"model": chosen.base or chosen.name}
    token = os.environ.get("RCRL_PICKER_TOKEN")
    with judging.open("hard") as judge, open_judge(picker_url, token, itself, truncate=judging.truncate) as picker:
        if picker.model == judge.model:
            raise ValueError(f"{judge.model} would judge its own picks; choose another judge with --judge or --url")
        figures = measures.gap(study, judge, picker, chosen, sorted(set(sizes or [1, 2, 4, 8])), samples, criterion)
    settings = {"source": prompts, "samples": samples, "criterion": criterion}
    reports.write("gap", figures | settings, study, judge, scope.output)


@app.command()
@command
def healthbench(
    file: Annotated[str, Argument(help="Your copy of HealthBench, or any prompts that have their own criteria.")],
    model: OneModel,
    scope: Scope,
    judging: Judging,
    sampling: Sampling,
    base: Base = None,
    samples: Samples = 1,
    skip_grader_check: Annotated[
        bool, Option("--skip-grader-check", help="Go on with a judge that misgrades items whose answers are known.")
    ] = False,
) -> None:
    """Score a model on each prompt's own rubric, beside its base if it has one."""
    from . import measures, reports

    chosen = find_latest(model)
    lineup = with_base([chosen], base) if base or chosen.base else [chosen]
    study = _study(load_prompts(file), scope, sampling)
    for number, row in enumerate(study.rows, 1):
        if not any(item["weight"] > 0 for item in row.get("criteria") or []):
            raise ValueError(f"{file}: prompt {number} has no `rubrics` item with positive points, so it has no score")
    with judging.open("soft") as judge:
        accuracy = grader_accuracy(judge, study.cache)
        if accuracy < LEAST_ACCURACY and not skip_grader_check:
            raise ValueError(
                f"{judge.model} graded {accuracy:.0%} of our known items rightly, where 50% is chance and "
                f"{LEAST_ACCURACY:.0%} is needed. Choose a stronger judge, or pass --skip-grader-check"
            )
        figures = measures.healthbench(study, judge, lineup, samples)
    settings = {"source": file, "samples": samples, "grader_accuracy": accuracy}
    reports.write("healthbench", figures | settings, study, judge, scope.output)


def _study(rows: list[dict[str, Any]], scope: Scope, sampling: Sampling) -> "Study":
    from .measures import Study

    return Study(rows[: scope.limit], sampling, Cache(scope.output / "cache.db"))
