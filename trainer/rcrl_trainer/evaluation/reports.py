"""Write an evaluation as JSON, as a plot and as a few lines of text."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .cache import console
from .judging import JudgingRun
from .measures import Report, Study
from .statistics import BASE_ELO

_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def write(measure: str, figures: Report, study: Study, judge: JudgingRun, output: Path) -> None:
    report = figures | {
        "judge": judge.model,
        "guarded": judge.guarded,
        "prompts": len(study.rows),
        "sampling": asdict(study.sampling),
        "rollouts": study.rollouts,
        "truncated_groups": study.truncated_groups,
    }
    path = output / f"{measure}.json"
    path.write_text(json.dumps(report, indent=2) + "\n", "utf-8")
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(7.5, 4.5), dpi=140, layout="constrained")
        axes = figure.subplots()
        lines = {"win-rate": _win_rate, "elo": _elo, "gap": _gap, "healthbench": _healthbench}[measure](report, axes)
        caption = f"Judged by {judge.model}, with 95% intervals clustered by prompt (n = {len(study.rows)})"
        figure.supxlabel(caption, fontsize=8, color="0.4", wrap=True)
        figure.savefig(path.with_suffix(".png"))
    print(*lines, caption, sep="\n")
    for model, rollouts in study.rollouts.items():
        if rollouts["unfinished"]:
            console.print(f"{rollouts['unfinished']:.0%} of the rollouts of {model} ran into --max-tokens")
    if not judge.guarded:
        console.print(f"The guard does not protect {judge.model}, so a model that praises itself can win")
    if study.truncated_groups:
        console.print(f"{study.truncated_groups} groups were cut to fit the judge")
    console.print(f"Wrote {path} and {path.with_suffix('.png')}")


def _win_rate(report: Report, axes: Axes) -> list[str]:
    rate, wins = report["win_rate"], report["by_prompt"]
    axes.axhspan(*rate["interval"], alpha=0.15, linewidth=0)
    axes.axhline(rate["value"], label=f"all prompts: {_text(rate)}")
    axes.plot(range(1, len(wins) + 1), wins, "o", color="0.25", markersize=4, label="one prompt")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title=f"{_short(report['model'])} against {_short(report['base'])}", xlabel="Prompt", ylabel="Win rate")
    axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)
    _as_rates(axes, even=True)
    return [f"{report['model']} against {report['base']}: {_text(rate)}, Elo {_text(report['elo'], '.0f')}"]


def _elo(report: Report, axes: Axes) -> list[str]:
    base, *others = entries = report["models"]
    if all(entry["step"] is not None for entry in others):
        runs: dict[Path, list[Report]] = {}
        for entry in sorted(others, key=lambda entry: entry["step"]):
            runs.setdefault(Path(entry["model"]).parent, [base | {"step": base["step"] or 0}]).append(entry)
        for run, points in runs.items():
            _points(axes, [point["step"] for point in points], [point["elo"] for point in points], "o-", run.name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Step")
        axes.legend(frameon=False)
    else:
        _by_model(axes, entries, "elo")
    axes.axhline(BASE_ELO, color="0.6", linestyle=":")
    axes.set(title=f"Elo, with {_short(base['model'])} at {BASE_ELO}", ylabel="Elo")
    return [f"{e['model']}: Elo {_text(e['elo'], '.0f')}, {_text(e['win_rate'])} against the base" for e in others]


def _gap(report: Report, axes: Axes) -> list[str]:
    sizes = [entry["n"] for entry in report["sizes"]]
    _points(axes, sizes, [entry["win_rate"] for entry in report["sizes"]], "o-")
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set(
        title=f"Generation-verification gap of {_short(report['model'])}",
        xlabel=f"N, the draws that {_short(report['picker'])} picks from",
        ylabel="Win rate of the pick against a single draw",
    )
    _as_rates(axes, even=True)
    return [f"Best of {entry['n']} against a single draw: {_text(entry['win_rate'])}" for entry in report["sizes"]]


def _healthbench(report: Report, axes: Axes) -> list[str]:
    _by_model(axes, report["models"], "score")
    check = f"The judge graded {report['grader_accuracy']:.0%} of the known items rightly (chance is 50%)"
    axes.set(title=f"HealthBench score on {Path(report['source']).name}", xlabel=check, ylabel="Score")
    _as_rates(axes, even=False)
    return [
        f"{entry['model']}: {_text(entry['score'])}"
        + (f", gain {_text(entry['gain'], '+.1%')}" if "gain" in entry else "")
        for entry in report["models"]
    ] + [check]


def _points(axes: Axes, places: Sequence[int], estimates: Sequence[Report], style: str, label: str = "") -> None:
    errors = [[abs(estimate["interval"][side] - estimate["value"]) for estimate in estimates] for side in (0, 1)]
    axes.errorbar(places, [estimate["value"] for estimate in estimates], errors, fmt=style, capsize=4, label=label)


def _by_model(axes: Axes, entries: Sequence[Report], key: str) -> None:
    places = range(len(entries))
    _points(axes, places, [entry[key] for entry in entries], "o")
    axes.set_xticks(places, [_short(entry["model"]) for entry in entries], rotation=0 if len(entries) < 4 else 30)
    axes.set_xlim(-0.5, len(entries) - 0.5)


def _as_rates(axes: Axes, even: bool) -> None:
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if even:
        axes.axhline(0.5, color="0.6", linestyle=":")


def _text(estimate: Report, style: str = ".1%") -> str:
    lower, upper = estimate["interval"]
    return f"{estimate['value']:{style}} ({lower:{style}} to {upper:{style}})"


def _short(name: str) -> str:
    path = Path(name)
    return f"{path.parent.name}/{path.name}" if path.name.startswith("checkpoint-") else path.name or name
