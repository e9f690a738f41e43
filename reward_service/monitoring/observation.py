"""All that monitoring takes from one scored group."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from rcrl_client.schemas import Split

from ..scoring.group import ScoredGroup
from ..store.transaction import Transaction
from . import history, kept
from .failure import never_fatal
from .group_metrics import group_metrics
from .rows import MonitoringState


@dataclass(frozen=True)
class Observation:
    scored: ScoredGroup
    split: Split
    metrics: Mapping[str, float]
    progress_judge: str

    @classmethod
    def of(cls, run: str, scored: ScoredGroup, split: Split, progress_judge: str) -> Self:
        metrics = scored.result.diagnostics.model_dump(exclude_none=True)
        if split == "train":
            with never_fatal(run):
                metrics |= group_metrics([rollout.text for rollout in scored.rollouts], scored.judged)
        return cls(scored, split, metrics, progress_judge)

    async def add_to(
        self, rows: Transaction, state: MonitoringState, rubric: Collection[str | None], *, keep_rollouts: bool
    ) -> None:
        step = self.scored.result.step
        if self.split == "train":
            await history.add_step(rows, state, step, self.metrics)
        else:
            await history.add_probe(rows, state, self.scored, self.progress_judge, rubric)
        if keep_rollouts:
            kept.add_sample(rows, state, self.scored, self.split)
            if step == 0:
                await kept.add_references(rows, state, self.scored, self.split)
