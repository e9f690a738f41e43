"""All that monitoring takes from one scored group."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

from rcrl_client.schemas import Group, Result

from ..scoring.group import ScoredGroup
from ..scoring.versus import Probe
from ..store.transaction import Transaction
from . import history, kept
from .failure import never_fatal
from .group_metrics import group_metrics
from .rows import MonitoringState


@dataclass(frozen=True)
class Observation:
    group: Group
    result: Result
    probe: Probe
    progress_judge: str
    scored: ScoredGroup | None = None  # None if only its comparison with the start was repeated
    metrics: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, group: Group, scored: ScoredGroup, progress_judge: str) -> Self:
        metrics = scored.result.diagnostics.model_dump(exclude_none=True)
        if group.split == "train":
            with never_fatal(group.run):
                metrics |= group_metrics([rollout.text for rollout in scored.rollouts], scored.judged)
            if read := [report for report in scored.result.guard or () if report]:
                metrics["judge_address"] = fmean("self_promotion" in report.found for report in read)
        return cls(group, scored.result, Probe.of(scored), progress_judge, scored, metrics)

    async def add_to(
        self,
        rows: Transaction,
        state: MonitoringState,
        rubric: Collection[str | None],
        *,
        keep_rollouts: bool,
        from_the_start: bool,
    ) -> None:
        step, split, progress = self.result.step, self.group.split, self.result.progress
        if split == "train":
            await history.add_step(rows, state, step, self.metrics)
        else:
            state.latest_eval_step, probe_set = step, self.group.probe_set
            if progress and keep_rollouts:
                await history.add_probe(rows, state, self.probe, probe_set, progress, self.progress_judge, rubric)
        if keep_rollouts and self.scored:
            kept.add_sample(rows, state, self.scored, split)
            if step == 0:
                await kept.add_references(rows, state, self.probe, split, from_the_start=from_the_start)
