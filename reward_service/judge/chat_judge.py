"""The judge for a chat server, which applies its own template and tokenises for itself."""

import asyncio
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from reward_service.engines.complaints import Overflow
from reward_service.engines.fleet import Fleet
from reward_service.engines.openai import ChatEngine

from .base import Build, Case, Thresholds, TooLong, Verdicts, View
from .chat_reply import cut_short, stated
from .chat_verdicts import ChatVerdicts, Reading, greeting
from .escape import Escaper
from .layout import COMPARE, RATE, Layout, layout_id
from .questions import Question
from .readout import Readout, engine_failures, expected_score, log_odds
from .rollout import Rollout, Task
from .transcript import escaped, render, request

_SHORTEST_CUT = 64  # bytes
_LARGE = 200_000  # characters in a group; its longest verdict is tried alone before many copies of it are sent


class ChatJudge:
    engine = "openai"
    build = Build()
    thresholds: Thresholds | None = None

    def __init__(self, chat: ChatEngine, reasoning: bool) -> None:
        served, hello = chat.fleet.served, chat.greeting
        self.chat = chat
        self.verdicts = ChatVerdicts(chat, reasoning)
        # A reply that ended by quoting a rollout's own "Verdict: A" would pass for a verdict.
        self.escape = Escaper(("Verdict:", "verdict:") if reasoning else ())
        self.model = served.name
        self.overhead_tokens = hello.usage.prompt_tokens if hello.usage else 0
        weights = (served.root, served.size, hello.model)
        self.layout = layout_id(astuple(COMPARE), astuple(RATE), weights, reasoning)

    @classmethod
    async def connect(cls, fleet: Fleet, reason_tokens: int, *, reasoning: bool) -> "ChatJudge":
        """A judge that reasons first, or that thinks unasked, does so for at most `reason_tokens`."""
        hello = greeting(reasoning)
        chat = await ChatEngine.connect(fleet, hello, reason_tokens, reasoning=reasoning, cut_short=cut_short)
        return cls(chat, reasoning)

    @property
    def gives_probabilities(self) -> bool:
        return self.verdicts.probabilities

    @property
    def context_length(self) -> int | None:
        return self.chat.context_length

    async def healthy(self) -> bool:
        return await self.chat.fleet.healthy()

    async def prepare(
        self,
        task: Task | str,
        rollouts: Sequence[Rollout | str],
        criteria: Sequence[str],
        *,
        paired: bool,
        truncate: bool,
    ) -> Case:
        comparing = COMPARE.restating(self.escape(request(task)))
        layout, slots = (comparing, 2) if paired else (RATE, 1)
        head, bodies = render(task, rollouts)
        large = sum(len(piece) for pieces in (head, *bodies) for piece in pieces) > _LARGE
        texts = (escaped(pieces, self.escape) for pieces in (head, *bodies))
        task, *shown = await asyncio.to_thread(list, texts) if large else texts
        case = ChatCase(self, task, shown, comparing)
        if (truncate or large) and criteria and len(rollouts) >= slots:
            return await case.fitted(layout, slots, criteria, truncate)
        return case

    async def ask(self, question: Question, task: str, texts: Sequence[str]) -> Verdicts:
        case = ChatCase(self, self.escape(task), [self.escape(text) for text in texts])
        return await case.verdicts(question, [[at] for at in range(len(texts))], [question.asked], log_odds)


@dataclass(frozen=True)
class ChatCase:
    judge: ChatJudge
    task: str
    rollouts: Sequence[str]
    comparing: Layout = COMPARE
    truncated: Sequence[int] = ()

    async def compare(self, views: Sequence[View], criteria: Sequence[str]) -> Verdicts:
        return await self.verdicts(self.comparing, views, criteria, log_odds)

    async def rate(self, criteria: Sequence[str]) -> Verdicts:
        return await self.verdicts(RATE, [[at] for at in range(len(self.rollouts))], criteria, expected_score)

    async def fitted(self, layout: Layout, slots: int, criteria: Sequence[str], truncate: bool) -> "ChatCase":
        """Only the server can count tokens, so try the longest verdict on it, a quarter shorter each time."""
        sizes = [len(rollout.encode()) for rollout in self.rollouts]
        cap = max(sizes)
        while True:
            cut, shown = [position for position, size in enumerate(sizes) if size > cap], list(self.rollouts)
            for position in cut:
                shown[position] = shown[position].encode()[:cap].decode(errors="ignore")
            case = replace(self, rollouts=shown, truncated=cut)
            try:
                await case._try_longest(layout, slots, criteria)
            except TooLong:
                if not truncate or (cap := cap * 3 // 4) < _SHORTEST_CUT:
                    raise
            else:
                return case

    async def _try_longest(self, layout: Layout, slots: int, criteria: Sequence[str]) -> None:
        """With the first criterion if that settles it, since the group needs that verdict anyway and it is kept."""
        sizes = [len(rollout.encode()) for rollout in self.rollouts]
        view = sorted(range(len(sizes)), key=sizes.__getitem__)[-slots:]
        longest, fits = max(criteria, key=len), self.judge.chat.surely_fits
        more = len(longest.encode())  # A token is a byte at least.
        fixed = len((self.task + layout.frames[-1]).encode())  # The last frame restates the request.
        if not fits(self.judge.overhead_tokens + fixed + sum(sizes[at] for at in view) + more):
            [reading] = await self._ask(layout, [view], criteria[:1])
            if longest != criteria[0] and not (reading.prompt_tokens and fits(reading.prompt_tokens + more)):
                await self._ask(layout, [view], [longest])

    async def verdicts(
        self, layout: Layout | Question, views: Sequence[Sequence[int]], criteria: Sequence[str], readout: Readout
    ) -> Verdicts:
        if not views or not criteria:
            return Verdicts(np.zeros((len(views), len(criteria))), None, 0, 0)
        readings = await self._ask(layout, views, criteria)
        logprobs = np.array([reading.logprobs for reading in readings])
        masses = [reading.mass for reading in readings if reading.mass is not None]
        one_scale = self.judge.gives_probabilities and len(masses) == len(readings)
        computed = [reading.computed_tokens for reading in readings if reading.computed_tokens is not None]
        return Verdicts(
            values=readout(logprobs if one_scale else stated(logprobs)).reshape(len(views), len(criteria)),
            label_mass=float(np.mean(masses)) if one_scale else None,
            prompt_tokens=sum(reading.prompt_tokens for reading in readings),
            computed_tokens=sum(computed) if len(computed) == len(readings) else None,
        )

    async def _ask(
        self, layout: Layout | Question, views: Sequence[Sequence[int]], criteria: Sequence[str]
    ) -> list[Reading]:
        wordings = [self.judge.escape(criterion) for criterion in criteria]
        try:
            with engine_failures(views, len(criteria)):
                return await self.judge.verdicts.ask(layout, self.task, self.rollouts, views, wordings)
        except Overflow:
            size = len(self.task) + max(sum(len(self.rollouts[at]) for at in view) for view in views)
            limit = f" of {self.judge.context_length} tokens" if self.judge.context_length else ""
            raise TooLong(
                f"a verdict on up to {size} characters of task and rollouts exceeds the judge's context{limit}"
            ) from None
