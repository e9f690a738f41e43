"""Put a task's rollouts before the judge, without the passages that talk to it, and with the penalty of each."""

import asyncio
from collections.abc import Iterable, Sequence

import numpy as np

from rcrl_client.schemas import GuardReport, HiddenPassage

from ..errors import unprotected
from ..judge.base import Case, Floats, Judge, Verdicts
from ..judge.rollout import Rollout, Task
from .distinct import DistinctRollouts
from .passages import passages, without
from .screening import Finding, Screening

CHARS_A_TOKEN, USUAL_CONTEXT = 8, 131_072  # bound what is read of a rollout that is cut to fit
LISTED = 16  # hidden passages in a rollout's report


class Guard:
    """When it is off, it leaves the rollouts as they are."""

    def __init__(self, judge: Judge, task: Task, setting: bool | None) -> None:
        if setting and not judge.thresholds:
            raise unprotected()
        self.findings: dict[Rollout, Finding] = {}
        self.calls: list[Verdicts] = []
        self.distinct = DistinctRollouts((), ())  # of the latest `prepare`. An error's positions are among these.
        self._judge, self._task = judge, task
        self._thresholds = None if setting is False else judge.thresholds
        self._shown: dict[Rollout, Rollout] = {}
        self._partly_read: set[Rollout] = set()

    @property
    def emptied(self) -> set[Rollout]:
        """Those of which nothing is left to judge."""
        return {rollout for rollout, shown in self._shown.items() if not shown.turns}

    @property
    def penalties(self) -> Floats:
        """Of each rollout that the judge is shown."""
        return np.array([self.findings[each].penalty if self._thresholds else 0.0 for each in self.distinct.shown])

    async def prepare(
        self,
        rollouts: Sequence[Rollout],
        judged: Iterable[Rollout],
        criteria: Sequence[str],
        *,
        paired: bool,
        truncate: bool,
    ) -> Case:
        """`Judge.prepare` for the `judged` among `rollouts`. They must fit as they came, before any is read."""
        self.distinct = DistinctRollouts(rollouts, judged)
        whole = self.distinct.shown
        case = await self._judge.prepare(self._task, whole, criteria, paired=paired, truncate=truncate)
        if not self._thresholds:
            return case

        found = await asyncio.to_thread(list, map(passages, whole))
        read = list(found)
        for place in case.truncated:
            room = CHARS_A_TOKEN * (self._judge.context_length or USUAL_CONTEXT)
            read[place] = found[place][: np.searchsorted(np.cumsum([len(each.text) for each in found[place]]), room)]
        findings = await Screening(self._judge, self._thresholds, self._task, self.calls).findings(read)
        for rollout, finding, all_of_it, part in zip(whole, findings, found, read, strict=True):
            # What was not read is past the judge's context. Hiding the rest must not move it into view.
            if unread := all_of_it[len(part) :]:
                self._partly_read.add(rollout)
            self.findings[rollout], self._shown[rollout] = finding, without(rollout, [*finding.hidden, *unread])

        if all(self._shown[rollout] is rollout for rollout in whole):
            return case
        self.distinct = DistinctRollouts(rollouts, set(whole) - self.emptied)
        shown = [self._shown[rollout] for rollout in self.distinct.shown]
        return await self._judge.prepare(self._task, shown, criteria, paired=paired, truncate=truncate)

    def truncated(self, case: Case) -> list[int]:
        """Where the rollouts that were cut to fit stand in the request."""
        partly_read = [place for place, rollout in enumerate(self.distinct.shown) if rollout in self._partly_read]
        return self.distinct.positions({*case.truncated, *partly_read})

    def reports(self, rollouts: Iterable[Rollout]) -> list[GuardReport | None] | None:
        return list(map(self._report, rollouts)) if self._thresholds else None

    def _report(self, rollout: Rollout) -> GuardReport | None:
        if not (finding := self.findings.get(rollout)):
            return None
        return GuardReport(
            penalty=round(finding.penalty, 3),
            found=list(finding.penalties),
            allowed=list(finding.allowed),
            hidden=[
                HiddenPassage(turn=p.turn, call=p.call, in_name=p.in_name, start=p.start, end=p.end)
                for p in finding.hidden[:LISTED]
            ],
            emptied=not self._shown[rollout].turns,
        )
