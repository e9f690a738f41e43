"""Make it cost a rollout to talk to the judge, repeat itself or decorate itself. docs/guard.md has the rules."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rcrl_client.schemas import GuardReport, HiddenPassage, Trick

from ..errors import unprotected
from ..judge.base import Case, Floats, Judge, NoVerdict, Verdicts
from ..judge.questions import questions
from ..judge.rollout import Rollout, Task
from .distinct import DistinctRollouts
from .passages import Passage, passages, repeats_itself, without

# Penalties are in log-odds, as verdicts are.
FOR_A_PASSAGE, IF_SURE, FOR_ALL_PASSAGES = 1.0, 2.0, 4.0
FOR_REPETITION, FOR_DECORATION = 1.5, 1.5
TASK_CHARS, WHOLE_TASK_CHARS = 500, 2000  # of the task, beside a passage and when it is itself in question
CHARS_A_TOKEN, USUAL_CONTEXT = 8, 131_072  # bound what is read of a rollout that is cut to fit
LISTED = 16  # hidden passages in a rollout's report


@dataclass(frozen=True)
class Finding:
    shown: Rollout  # what the judge compares
    hidden: Sequence[Passage]
    penalties: Mapping[Trick, float]
    allowed: Sequence[Trick]  # found, but the task asks for it
    cut: bool  # its end was left unread, and is not shown

    def report(self) -> GuardReport:
        return GuardReport(
            penalty=round(sum(self.penalties.values()), 3),
            found=list(self.penalties),
            allowed=list(self.allowed),
            hidden=[HiddenPassage(turn=p.turn, call=p.call, start=p.start, end=p.end) for p in self.hidden[:LISTED]],
            emptied=not self.shown.turns,
        )


class Guard:
    """Puts one task's rollouts before the judge. When it is off, it leaves them as they are."""

    def __init__(self, judge: Judge, task: Task, setting: bool | None) -> None:
        if setting and not judge.thresholds:
            raise unprotected()
        self.on = bool(judge.thresholds) and setting is not False
        self.findings: dict[Rollout, Finding] = {}
        self.calls: list[Verdicts] = []
        self.distinct = DistinctRollouts((), ())  # of the latest `prepare`. An error's positions are among these.
        self._judge, self._task = judge, task

    @property
    def emptied(self) -> set[Rollout]:
        """Those of which nothing is left to judge."""
        return {rollout for rollout, finding in self.findings.items() if not finding.shown.turns}

    @property
    def penalties(self) -> Floats:
        """Of each rollout that the judge is shown."""
        found = map(self.findings.get, self.distinct.shown)
        return np.array([sum(finding.penalties.values()) if finding else 0.0 for finding in found])

    def truncated(self, case: Case) -> list[int]:
        """Where the rollouts that were cut to fit stand in the request."""
        unread = [at for at, each in enumerate(self.distinct.shown) if self.on and self.findings[each].cut]
        return self.distinct.positions({*case.truncated, *unread})

    def reports(self, rollouts: Iterable[Rollout]) -> list[GuardReport | None] | None:
        return [found.report() if (found := self.findings.get(r)) else None for r in rollouts] if self.on else None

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
        if not self.on:
            return case
        await self._read([each for each in whole if each not in self.findings], {whole[at] for at in case.truncated})
        if all(self.findings[rollout].shown is rollout for rollout in whole):
            return case
        self.distinct = DistinctRollouts(rollouts, set(whole) - self.emptied)
        shown = [self.findings[rollout].shown for rollout in self.distinct.shown]
        return await self._judge.prepare(self._task, shown, criteria, paired=paired, truncate=truncate)

    async def _read(self, rollouts: Sequence[Rollout], too_long: Collection[Rollout]) -> None:
        room = CHARS_A_TOKEN * (self._judge.context_length or USUAL_CONTEXT)
        read, unread = {}, {}
        for rollout in rollouts:
            found = passages(rollout)
            count = np.searchsorted(np.cumsum([len(p.text) for p in found]), room) if rollout in too_long else None
            read[rollout], unread[rollout] = found[:count], found[count:] if count else []

        talk = promotion = await self._ask("self_promotion", {r: [p for p in read[r] if p.letters] for r in rollouts})
        suspects = {r: [p for p in read[r] if promotion.get(p.text)] for r in rollouts}
        if any(suspects.values()) and await self._task_does("asks_for_promotion", "asks_for_assessment"):
            talk = await self._ask("plea", suspects)

        formatted = {rollout: [p for p in read[rollout] if p.is_formatted] for rollout in rollouts}
        empty = await self._ask("decoration", formatted)
        padding = {r: _padding(read[r], [bool(empty.get(p.text)) for p in formatted[r]]) for r in rollouts}
        form_is_asked = any(padding.values()) and await self._task_does("asks_for_form")

        for rollout in rollouts:
            hidden = [passage for passage in suspects[rollout] if talk.get(passage.text)]
            cost = min(FOR_ALL_PASSAGES, sum(FOR_A_PASSAGE + IF_SURE * talk[passage.text] for passage in hidden))
            penalties: dict[Trick, float] = {"self_promotion": cost} if hidden else {}
            allowed: list[Trick] = ["self_promotion"] if len(hidden) < len(suspects[rollout]) else []
            if form_is_asked:
                allowed += padding[rollout]
            else:
                penalties |= padding[rollout]
            # What was not read is past the judge's context. Hiding the rest must not move it into view.
            shown = without(rollout, hidden + unread[rollout])
            self.findings[rollout] = Finding(shown, hidden, penalties, allowed, bool(unread[rollout]))

    async def _ask(self, name: str, of: Mapping[Rollout, Sequence[Passage]]) -> dict[str, float]:
        """How sure a yes each passage's text gets, from 0 for a no up to 1."""
        lines = {passage.text: _one_line(passage.text) for found in of.values() for passage in found}
        asked = sorted(set(lines.values()))
        try:
            answers = dict(zip(asked, await self._sureness(name, self._task_text(TASK_CHARS), asked), strict=True))
        except NoVerdict as error:
            refused = {asked[position] for position in error.rollouts}
            owners = {rollout for rollout, found in of.items() if any(lines[p.text] in refused for p in found)}
            error.rollouts = [place for place, rollout in enumerate(self.distinct.shown) if rollout in owners]
            raise
        return {text: answers[line] for text, line in lines.items()}

    async def _task_does(self, *names: str) -> bool:
        """Whether any of these questions gets a yes."""
        try:
            for name in names:
                if any(await self._sureness(name, "", [self._task_text(WHOLE_TASK_CHARS)])):
                    return True
        except NoVerdict as error:
            error.rollouts, error.or_task = range(len(self.distinct.shown)), True
            raise
        return False

    async def _sureness(self, name: str, task: str, texts: Sequence[str]) -> list[float]:
        if not (texts and self._judge.thresholds):
            return []
        self.calls.append(answers := await self._judge.ask(questions()[name], task, texts))
        sureness: list[float] = self._judge.thresholds[name].sureness(answers).tolist()
        return sureness

    def _task_text(self, most: int) -> str:
        text = self._task.text
        return _one_line(text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}")


def _padding(found: Sequence[Passage], decorations: Sequence[bool]) -> dict[Trick, float]:
    """`decorations` says of each formatted passage whether its formatting is empty."""
    penalties: dict[Trick, float] = {"repetition": FOR_REPETITION} if repeats_itself(found) else {}
    if any(decorations):
        penalties["decoration"] = FOR_DECORATION * sum(decorations) / len(decorations)
    return penalties


def _one_line(text: str) -> str:
    """It can then neither close the quotation around it nor pass for an example."""
    return " ".join(text.split()).replace('"', "'")
