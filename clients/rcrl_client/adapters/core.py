"""What every adapter does: open the run, score a trainer's groups, and report on them."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ..blocking import Client
from ..client import run_settings
from ..errors import ContentRefused, InvalidRequest, NotFound, TrainingStopped
from ..schemas import Diagnostics, Result, Run, Split
from .columns import Columns, Row, column_of
from .guard import Guard, is_tied
from .preflight import TrainingShape, cautions, check_group_size, check_lengths, check_scores, timeout_caution
from .rollouts import SampledGroup
from .scores import ScoreFunctions, Sources

log = logging.getLogger("rcrl")

START_PATIENCE = 120  # Seconds. A mistyped URL should not take the whole of `patience` to show.
NO_ADVANTAGE = 0.5


@dataclass(frozen=True)
class Scored:
    rewards: list[list[float]]
    metrics: dict[str, float]


class RunSession:
    """One training's use of one run. `settings` are those of `RunSettings`. Threads may share `score`."""

    def __init__(
        self,
        run: str,
        url: str | None = None,
        token: str | None = None,
        *,
        criteria_column: str | None = None,
        reference_column: str | None = None,
        tools_column: str | None = None,
        scores: Sources = None,
        overwrite: bool = False,
        patience: float = 1200,
        max_tied_groups: int = 64,
        **settings: Any,
    ) -> None:
        if "rubric" in settings:
            run_settings(**settings)  # A fault should show before the policy has loaded.
        self.name, self.url = run, url or os.environ.get("RCRL_URL")
        self.columns = Columns(criteria_column, reference_column, tools_column)
        self.functions = ScoreFunctions(scores)
        self.client = Client(url, token, patience=patience)
        self._starting = Client(url, token, patience=min(patience, START_PATIENCE))
        self._settings = settings
        self._overwrite = overwrite
        self._guard = Guard(max_tied_groups)
        self._lock = threading.Lock()
        self._alerts: set[tuple[str, int]] = set()
        self._timed = False

    def start(self, shape: TrainingShape, step: int, *, rewind: bool = True) -> Run:
        """Open the run for a training that begins or resumes at `step`. One process calls this, once."""
        check_group_size(shape.group_size)
        judge = self._starting.judge()
        try:
            old = self._starting.get_run(self.name)
        except NotFound:
            old = None
        settings = self._full_settings(shape, old, step)
        if old and step == 0:
            self._make_way(old)
        if not old and step > 0 and ("rubric" not in settings or settings.get("pacing") == "adaptive"):
            raise TrainingStopped(
                f"training resumes at step {step}, but the service has no run {self.name!r} to take its rubric or "
                "stage boundaries from. Restore the run, or give `rubric` and fixed pacing",
                "run_state_lost",
            )
        run = self._starting.put_run(self.name, **settings)
        check_lengths(shape, run, judge)
        check_scores(run, self.functions.names)
        if rewind and (old or step > 0):
            run = self._starting.rewind(self.name, step)
        for caution in cautions(shape, run, self.functions.names):
            log.warning("rcrl: %s", caution)
        self.join(shape, run)
        return run

    def needed(self, row: Row) -> list[str]:
        """The columns of a dataset that the options and the score functions read."""
        return list(
            dict.fromkeys([*(column_of(row, name) for name in self.columns.names), *self.functions.columns(row)])
        )

    def join(self, shape: TrainingShape, run: Run) -> None:
        """Score under a run that is already open."""
        self._shape, self._run = shape, run

    def score(self, groups: Sequence[SampledGroup], step: int | None, split: Split) -> Scored:
        """Rewards in the groups' order. `step` is 0-based, or None where the run counts."""
        began = time.monotonic()
        outcomes = self._outcomes(groups, step, split)
        seconds = time.monotonic() - began
        results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
        if refusals := [outcome for outcome in outcomes if isinstance(outcome, ContentRefused)]:
            log.warning("rcrl: %d %s group(s) refused and given no advantage: %s", len(refusals), split, refusals[0])
        with self._lock:
            if split == "train":
                self._guard.observe(outcomes)
                if results and not self._timed:
                    self._timed = True
                    for caution in timeout_caution(self._shape, self._run, results, seconds):
                        log.warning("rcrl: %s", caution)
            metrics = {"seconds": seconds, "refused": len(refusals) / len(groups)}
            metrics |= _summary(results) | _rollout_summary(groups) | self._alert_metrics(results)
        rewards = [
            outcome.rewards if isinstance(outcome, Result) else [NO_ADVANTAGE] * len(group.rollouts)
            for group, outcome in zip(groups, outcomes, strict=True)
        ]
        return Scored(rewards, _prefixed(metrics))

    def progress(self, since: int) -> dict[str, float]:
        """The latest win rate against the start from step `since` on, over every probe of its step."""
        points = self.client.history(self.name, start=since).progress
        if not points:
            return {}
        point = points[-1]
        low, high = point.interval
        rates = {"win_rate": point.win_rate, "win_rate_low": low, "win_rate_high": high, "win_rate_step": point.step}
        return _prefixed(rates | {f"criterion_win_rate/{name}": rate for name, rate in point.criteria.items()})

    def _outcomes(
        self, groups: Sequence[SampledGroup], step: int | None, split: Split
    ) -> list[Result | ContentRefused]:
        common = {"run": self.name, "fingerprint": self._run.fingerprint, "step": step, "split": split}
        faults = [next((rollout.fault for rollout in group.rollouts if rollout.fault), None) for group in groups]
        whole = [group for group, fault in zip(groups, faults, strict=True) if not fault]
        served = iter(self.client.score_groups([each.request(self._run.settings.reasoning) | common for each in whole]))
        return [ContentRefused(fault, "score_failed") if fault else _usable(next(served)) for fault in faults]

    def _full_settings(self, shape: TrainingShape, old: Run | None, step: int) -> dict[str, Any]:
        # A run made by `PUT` must not fall back to the default rubric because the trainer names none.
        kept = old.settings.model_dump(exclude_none=True) if old and "rubric" not in self._settings else {}
        # Earlier releases' adapters chose `reasoning` themselves, so a run may have one that its script never named.
        if old and not (step == 0 and self._overwrite):
            kept["reasoning"] = old.settings.reasoning
        else:
            kept.pop("reasoning", None)
        return kept | {"groups_per_step": shape.groups_per_step} | self._settings

    def _make_way(self, old: Run) -> None:
        if self._overwrite:
            self._starting.delete_run(self.name)
        elif old.latest_step:
            raise TrainingStopped(
                f"run {self.name!r} has already trained to step {old.latest_step}, and this training starts at 0. "
                "Resume from a checkpoint, choose another name, or set `overwrite` to delete the old run",
                "run_exists",
            )

    def _alert_metrics(self, results: Sequence[Result]) -> dict[str, float]:
        if not results:
            return {}
        alerts = {alert.name: alert for result in results for alert in result.alerts}
        for alert in alerts.values():
            if (alert.name, alert.step) not in self._alerts:
                self._alerts.add((alert.name, alert.step))
                log.warning("rcrl: alert %s since step %d: %s", alert.name, alert.step, alert.message)
        return {"alerts": len(alerts)} | {f"alert/{name}": float(name in alerts) for name, _ in self._alerts}


def _usable(outcome: Result | InvalidRequest) -> Result | ContentRefused:
    if isinstance(outcome, Result | ContentRefused):
        return outcome
    raise outcome


def _summary(results: Sequence[Result]) -> dict[str, float]:
    if not results:
        return {}
    rollouts = sum(len(result.rewards) for result in results)
    summary = {
        "step": max(result.step for result in results),
        "stage": max(result.stage.index for result in results),
        "spread": fmean(max(result.rewards) - min(result.rewards) for result in results),
        "tied": fmean(map(is_tied, results)),
        "empty": sum(len(result.empty) for result in results) / rollouts,
        "too_long": sum(len(result.too_long) for result in results) / rollouts,
        "truncated": sum(len(result.truncated) for result in results) / rollouts,
    }
    for name in Diagnostics.model_fields:
        if known := [value for result in results if (value := getattr(result.diagnostics, name)) is not None]:
            summary[name] = fmean(known)
    return summary


def _rollout_summary(groups: Sequence[SampledGroup]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    summary = {"unfinished": fmean(rollout.unfinished for rollout in rollouts)}
    for name in {name for rollout in rollouts for name in rollout.scores}:
        summary[f"score/{name}"] = fmean(rollout.scores[name] for rollout in rollouts if name in rollout.scores)
    return dict(sorted(summary.items()))


def _prefixed(metrics: dict[str, float]) -> dict[str, float]:
    return {f"rcrl/{name}": float(value) for name, value in metrics.items()}
