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
from .guard import Guard, is_tied
from .preflight import Plan, cautions, check_group_size, check_lengths, timeout_caution
from .text import own_criteria, plain

log = logging.getLogger("rcrl")

START_PATIENCE = 120  # Seconds. A mistyped URL should not take the whole of `patience` to show.
NO_ADVANTAGE = 0.5


@dataclass(frozen=True)
class Rollouts:
    """A group as a trainer holds it."""

    prompt: Any
    completions: Sequence[Any]
    criteria: Any = None


@dataclass(frozen=True)
class Scored:
    rewards: list[list[float]]
    metrics: dict[str, float]


class Scorer:
    """One training's use of one run. `settings` are those of `RunSettings`. Threads may share `score`."""

    def __init__(
        self,
        run: str,
        url: str | None = None,
        token: str | None = None,
        *,
        overwrite: bool = False,
        patience: float = 1200,
        max_tied_groups: int = 64,
        **settings: Any,
    ) -> None:
        if "rubric" in settings:
            run_settings(**settings)  # A fault should show before the policy has loaded.
        self.name, self.url = run, url or os.environ.get("RCRL_URL")
        self.client = Client(url, token, patience=patience)
        self._starting = Client(url, token, patience=min(patience, START_PATIENCE))
        self._settings = settings
        self._overwrite = overwrite
        self._guard = Guard(max_tied_groups)
        self._lock = threading.Lock()
        self._alerts: set[tuple[str, int]] = set()
        self._timed = False

    def start(self, plan: Plan, step: int, *, rewind: bool = True) -> Run:
        """Open the run for a training that begins or resumes at `step`. One process calls this, once."""
        check_group_size(plan.group_size)
        judge = self._starting.judge()
        try:
            old = self._starting.get_run(self.name)
        except NotFound:
            old = None
        settings = self._full_settings(plan, old)
        if old and step == 0:
            self._make_way(old)
        if not old and step > 0 and ("rubric" not in settings or settings.get("pacing") == "adaptive"):
            raise TrainingStopped(
                f"training resumes at step {step}, but the service has no run {self.name!r} to take its rubric or "
                "stage boundaries from. Restore the run, or give `rubric` and fixed pacing",
                "run_state_lost",
            )
        run = self._starting.put_run(self.name, **settings)
        check_lengths(plan, run, judge)
        if rewind and (old or step > 0):
            run = self._starting.rewind(self.name, step)
        for caution in cautions(plan, run):
            log.warning("rcrl: %s", caution)
        self.join(plan, run)
        return run

    def join(self, plan: Plan, run: Run) -> None:
        """Score under a run that is already open."""
        self._plan, self._run = plan, run

    def score(self, groups: Sequence[Rollouts], step: int | None, split: Split) -> Scored:
        """Rewards in the groups' order. `step` is 0-based, or None where the run counts."""
        common = {"run": self.name, "fingerprint": self._run.fingerprint, "step": step, "split": split}
        requests = [
            {"prompt": plain(each.prompt), "completions": each.completions, "criteria": own_criteria(each.criteria)}
            | common
            for each in groups
        ]
        began = time.monotonic()
        outcomes = [_usable(outcome) for outcome in self.client.score_groups(requests)]
        seconds = time.monotonic() - began
        results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
        if refusals := [outcome for outcome in outcomes if isinstance(outcome, ContentRefused)]:
            log.warning("rcrl: %d %s group(s) refused and given no advantage: %s", len(refusals), split, refusals[0])
        with self._lock:
            if split == "train":
                self._guard.observe(outcomes)
                if results and not self._timed:
                    self._timed = True
                    for caution in timeout_caution(self._plan, self._run, results, seconds):
                        log.warning("rcrl: %s", caution)
            metrics = {"seconds": seconds, "refused": len(refusals) / len(groups)}
            metrics |= _summary(results) | self._alert_metrics(results)
        rewards = [
            outcome.rewards if isinstance(outcome, Result) else [NO_ADVANTAGE] * len(group.completions)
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

    def _full_settings(self, plan: Plan, old: Run | None) -> dict[str, Any]:
        # A run made by `PUT` must not fall back to the default rubric because the trainer names none.
        kept = old.settings.model_dump(exclude_none=True) if old and "rubric" not in self._settings else {}
        return kept | {"reasoning": plan.reasoning, "groups_per_step": plan.groups_per_step} | self._settings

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
        "truncated": sum(len(result.truncated) for result in results) / rollouts,
    }
    for name in Diagnostics.model_fields:
        if known := [value for result in results if (value := getattr(result.diagnostics, name)) is not None]:
            summary[name] = fmean(known)
    return summary


def _prefixed(metrics: dict[str, float]) -> dict[str, float]:
    return {f"rcrl/{name}": float(value) for name, value in metrics.items()}
