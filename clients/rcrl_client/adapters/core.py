"""What every adapter does: open the run, score a trainer's groups, and report on them."""

import os
import threading
import time
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..blocking import Client
from ..encoding import run_settings
from ..errors import ContentRefused, InvalidRequest
from ..schemas import Evaluation, Progress, Result, Run, Split
from .columns import Columns, Row, column_of
from .guard import Guard, without_noise
from .logs import ProbeLog, log, prefixed, result_figures, rollout_figures
from .opening import Opener
from .preflight import TrainingShape, check_scores, timeout_caution
from .rollouts import SampledGroup
from .scores import ScoreFunctions, Sources

START_PATIENCE = 120  # Seconds. A mistyped URL should not take the whole of `patience` to show.
NO_ADVANTAGE = 0.5
# Takes a refused group's place in the count, since the trainer's step has used up that prompt. It costs no verdict.
_STAND_IN = {"prompt": "", "completions": [""], "criteria": ["stands in"], "record": False}
_NO_PROGRESS = Progress()

Outcome = Result | ContentRefused


@dataclass(frozen=True)
class Scored:
    rewards: list[list[float]]
    figures: dict[str, float]
    progress: list[Progress]  # For each group of an evaluation.

    @property
    def metrics(self) -> dict[str, float]:
        return prefixed(self.figures)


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
        impatient = Client(url, token, patience=min(patience, START_PATIENCE))
        self._opener = Opener(impatient, run, settings, self.functions.names)
        self._overwrite = overwrite
        self._guard = Guard(max_tied_groups)
        self._lock = threading.Lock()
        self._alerts: set[tuple[str, int]] = set()
        self._timed = False

    def start(self, shape: TrainingShape, step: int) -> Run:
        """Become the run's trainer, for a training that begins or resumes at `step`. One process calls this, once."""
        self.join(shape, self._opener.start(shape, step, overwrite=self._overwrite))
        return self._run

    def visit(self, shape: TrainingShape, step: int) -> Run:
        """Open the run for an evaluation alone. One that holds anything is left as it is, and so is its trainer."""
        run = self._opener.existing()
        if run and run.used:
            check_scores(run, self.functions.names)
            self.join(shape, run)
            self.visiting = True
        else:
            self.join(shape, self._opener.start(shape, step, overwrite=False))
        return self._run

    def needed(self, row: Row) -> list[str]:
        """The columns of a dataset that the options and the score functions read."""
        return list(
            dict.fromkeys([*(column_of(row, name) for name in self.columns.names), *self.functions.columns(row)])
        )

    def join(self, shape: TrainingShape, run: Run) -> None:
        """Score under a run that is already open."""
        self._shape, self._run, self.visiting = shape, run, False

    def step_of(self, checkpoint: int) -> int:
        """The step to evaluate at. A saved model reports 0, and a visit takes it for the run's latest."""
        trained = self._run.latest_step
        return trained + 1 if self.visiting and not checkpoint and trained is not None else checkpoint

    def score(self, groups: Sequence[SampledGroup], step: int | None, split: Split, *, record: bool = True) -> Scored:
        """Rewards in the groups' order. `step` is 0-based, or None where the run counts."""
        began = time.monotonic()
        common = {"run": self.name, "fingerprint": self._run.fingerprint, "step": step, "split": split}
        outcomes = self._outcomes(groups, common | {"record": record and not self.visiting})
        seconds = time.monotonic() - began
        if refusals := [outcome for outcome in outcomes if isinstance(outcome, ContentRefused)]:
            log.warning("rcrl: %d %s group(s) refused and given no advantage: %s", len(refusals), split, refusals[0])
            if split == "train" and step is None:
                self.client.score_groups([common | _STAND_IN] * len(refusals))
        if split == "train" and self._shape.divides:
            exact = {*self.functions.names, *(each.name for each in self._run.criteria if each.score)}
            outcomes = [without_noise(each, exact) if isinstance(each, Result) else each for each in outcomes]
        results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
        with self._lock:
            if split == "train":
                self._guard.observe(outcomes, self._shape.divides)
                if results and not self._timed:
                    self._timed = True
                    for caution in timeout_caution(self._shape, self._run, results, seconds):
                        log.warning("rcrl: %s", caution)
            figures = {"seconds": seconds, "refused": len(refusals) / len(groups)}
            figures |= result_figures(results) | rollout_figures(groups) | self._alert_metrics(results)
        rewards = [
            outcome.rewards if isinstance(outcome, Result) else [NO_ADVANTAGE] * len(group.rollouts)
            for group, outcome in zip(groups, outcomes, strict=True)
        ]
        return Scored(rewards, figures, list(map(_progress, outcomes)) if split == "eval" else [])

    def probe_log(self) -> ProbeLog:
        return ProbeLog({criterion.name for criterion in self._run.criteria})

    def latest_evaluations(self, since: int, sets: Collection[str | None] | None = None) -> list[Evaluation]:
        """Of these sets or of all, from step `since` on, for a process that did not see all of their replies."""
        history = self.client.history(self.name, start=since)
        found = [each for each in (*history.progress, *history.unmeasured) if sets is None or each.probe_set in sets]
        latest = max((each.step for each in found), default=None)
        return [each for each in found if each.step == latest]

    def _outcomes(self, groups: Sequence[SampledGroup], common: dict[str, Any]) -> list[Outcome]:
        faults = [next((rollout.fault for rollout in group.rollouts if rollout.fault), None) for group in groups]
        whole = [group for group, fault in zip(groups, faults, strict=True) if not fault]
        served = iter(self._served([each.request(self._run.settings.reasoning) | common for each in whole]))
        return [ContentRefused(fault, "score_failed") if fault else _usable(next(served)) for fault in faults]

    def _served(self, requests: list[dict[str, Any]]) -> list[Result | InvalidRequest]:
        """A probe whose comparison failed is sent once more. Its id spares the judge the rewards."""
        requests = [request | {"id": uuid.uuid4().hex} for request in requests]
        served = self.client.score_groups(requests)
        if failed := [n for n, each in enumerate(served) if _progress(each).left_out == "judge_failed"]:
            for n, again in zip(failed, self.client.score_groups([requests[n] for n in failed]), strict=True):
                served[n] = again
        return served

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


def _progress(outcome: Result | InvalidRequest) -> Progress:
    return (outcome.progress or _NO_PROGRESS) if isinstance(outcome, Result) else Progress(left_out="refused")
