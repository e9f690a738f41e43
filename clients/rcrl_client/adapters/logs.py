"""The figures that adapters hand to a trainer's logger. Each adapter puts its own prefix before them."""

import logging
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import get_args

from ..schemas import Diagnostics, Evaluation, Progress, ProgressPoint, Result, Trick
from ..tally import ProbeTally
from .guard import is_tied
from .rollouts import SampledGroup

log = logging.getLogger("rcrl")

CURVE_KEYS = ("win_rate", "win_rate_low", "win_rate_high", "win_rate_step", "probes", "probes_left_out")


class ProbeLog:
    """One evaluation, from its own replies: no other set or checkpoint can get into its figures."""

    def __init__(self, rubric: Collection[str]) -> None:
        self._rubric = rubric
        self._sets: dict[str | None, ProbeTally] = {}

    def add(self, groups: Sequence[SampledGroup], progress: Sequence[Progress]) -> None:
        for group, each in zip(groups, progress, strict=True):
            task = repr([group.prompt, group.known.get("reference"), group.known.get("tools")])
            self._sets.setdefault(group.known.get("probe_set"), ProbeTally()).add(task, each, self._rubric)

    def evaluations(self, step: int) -> list[Evaluation]:
        """There are none at the start, which is compared with nothing."""
        found = [tally.evaluation(step, name, judge="") for name, tally in self._sets.items()]
        return [each for each in found if step and (isinstance(each, ProgressPoint) or each.left_out)]


def curve_figures(evaluation: Evaluation) -> dict[str, float]:
    figures: dict[str, float] = {"probes": 0, "probes_left_out": sum(evaluation.left_out.values())}
    if isinstance(evaluation, ProgressPoint):
        low, high = evaluation.interval
        figures |= {"win_rate": evaluation.win_rate, "win_rate_low": low, "win_rate_high": high}
        figures |= {"win_rate_step": evaluation.step, "probes": evaluation.prompts}
        figures |= {f"criterion_win_rate/{name}": rate for name, rate in evaluation.criteria.items()}
    return figures


def figures_by_set(evaluations: Sequence[Evaluation]) -> dict[str, float]:
    """Of one step. Several sets have keys of their own, and the plain keys are then over all of their prompts."""
    if [each.probe_set for each in evaluations] == [None]:
        return curve_figures(evaluations[0])
    figures: dict[str, float] = {}
    for each in evaluations:
        own = curve_figures(each)
        figures |= {f"{each.probe_set}/{key}": value for key, value in own.items() if each.probe_set}
        figures |= {key: figures.get(key, 0) + own[key] for key in ("probes", "probes_left_out")}
    if points := [each for each in evaluations if isinstance(each, ProgressPoint)]:
        win_rate = fmean([point.win_rate for point in points], [point.prompts for point in points])
        figures |= {"win_rate": win_rate, "win_rate_step": points[0].step}
    return figures


def warn_of_gaps(evaluations: Sequence[Evaluation]) -> None:
    for each in evaluations:
        if each.left_out:
            reasons = ", ".join(f"{count} {reason}" for reason, count in each.left_out.items())
            name = f" of {each.probe_set!r}" if each.probe_set else ""
            log.warning("rcrl: the win rate%s at step %d leaves out probes: %s", name, each.step, reasons)


def result_figures(results: Sequence[Result]) -> dict[str, float]:
    if not results:
        return {}
    rollouts = sum(len(result.rewards) for result in results)
    figures = {
        "step": max(result.step for result in results),
        "stage": max(result.stage.index for result in results),
        "spread": fmean(max(result.rewards) - min(result.rewards) for result in results),
        "tied": fmean(map(is_tied, results)),
        "empty": sum(len(result.empty) for result in results) / rollouts,
        "too_long": sum(len(result.too_long) for result in results) / rollouts,
        "truncated": sum(len(result.truncated) for result in results) / rollouts,
    }
    if read := [report for result in results for report in result.guard or () if report]:
        figures |= {f"guard/{trick}": fmean(trick in report.found for report in read) for trick in get_args(Trick)}
    for name in Diagnostics.model_fields:
        if known := [value for result in results if (value := getattr(result.diagnostics, name)) is not None]:
            figures[name] = fmean(known)
    return figures


def rollout_figures(groups: Sequence[SampledGroup]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    figures = {"unfinished": fmean(rollout.unfinished for rollout in rollouts)}
    for name in {name for rollout in rollouts for name in rollout.scores}:
        figures[f"score/{name}"] = fmean(rollout.scores[name] for rollout in rollouts if name in rollout.scores)
    return dict(sorted(figures.items()))


def prefixed(figures: dict[str, float], prefix: str = "rcrl") -> dict[str, float]:
    return {f"{prefix}/{name}": float(value) for name, value in figures.items()}
