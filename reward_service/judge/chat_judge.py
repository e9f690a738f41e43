"""The judge for a chat server, which applies its own template and tokenises for itself."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import TypeVar

import numpy as np

from reward_service.engines.fleet import Fleet
from reward_service.engines.openai import ChatEngine, Overflow, Reply

from .base import Build, Case, TooLong, Verdicts, View
from .chat_reply import read_direct, read_reasoned
from .escape import Escaper
from .layout import COMPARE, RATE, Layout, layout_id
from .readout import Readout, engine_failures, expected_score, log_odds
from .rollout import Rollout, Task
from .transcript import escaped, render

T = TypeVar("T")

_ANSWER_TOKENS = 8  # enough for "**Response A**" and the word after it
_SHORTEST_CUT = 64  # bytes
_LARGE = 200_000  # characters in a group; its longest verdict is tried alone before many copies of it are sent


class ChatJudge:
    engine = "openai"
    build = Build()

    def __init__(self, chat: ChatEngine, reasoning: bool, max_tokens: int) -> None:
        served, greeting = chat.fleet.served, chat.greeting
        self.chat = chat
        self.reasoning = reasoning
        # A reply that ended by quoting a rollout's own "Verdict: A" would pass for a verdict.
        self.escape = Escaper(("Verdict:", "verdict:") if reasoning else ())
        self.model = served.name
        self.gives_probabilities = bool(greeting.tokens) and not reasoning
        self.context_length = served.context_length - max_tokens if served.context_length else None
        self.overhead_tokens = greeting.usage.prompt_tokens if greeting.usage else 0
        weights = (served.root, served.size, greeting.model)
        self.layout = layout_id(astuple(COMPARE), astuple(RATE), weights, reasoning, bool(greeting.tokens))

    @classmethod
    async def connect(cls, fleet: Fleet, reason_tokens: int | None) -> "ChatJudge":
        """With `reason_tokens`, the judge reasons for at most that long before each verdict."""
        reasoning, max_tokens = reason_tokens is not None, reason_tokens or _ANSWER_TOKENS
        hello = COMPARE.message("Greet me.", ("Hello!", "No."), "is polite", reasoning)
        return cls(await ChatEngine.connect(fleet, hello, max_tokens, reasoning=reasoning), reasoning, max_tokens)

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
        layout, slots = (COMPARE, 2) if paired else (RATE, 1)
        head, bodies = render(task, rollouts)
        large = sum(len(piece) for pieces in (head, *bodies) for piece in pieces) > _LARGE
        texts = (escaped(pieces, self.escape) for pieces in (head, *bodies))
        task, *shown = await asyncio.to_thread(list, texts) if large else texts
        case = ChatCase(self, task, shown)
        if (truncate or large) and criteria and len(rollouts) >= slots:
            return await case.fitted(layout, slots, max(criteria, key=len), truncate)
        return case


@dataclass(frozen=True)
class ChatCase:
    judge: ChatJudge
    task: str
    rollouts: Sequence[str]
    truncated: Sequence[int] = ()

    async def compare(self, views: Sequence[View], criteria: Sequence[str]) -> Verdicts:
        return await self._judge(COMPARE, [[self.rollouts[a], self.rollouts[b]] for a, b in views], criteria, log_odds)

    async def rate(self, criteria: Sequence[str]) -> Verdicts:
        return await self._judge(RATE, [[rollout] for rollout in self.rollouts], criteria, expected_score)

    async def fitted(self, layout: Layout, slots: int, criterion: str, truncate: bool) -> "ChatCase":
        """Only the server can count tokens, so try the longest verdict on it, a quarter shorter each time."""
        encoded = [rollout.encode() for rollout in self.rollouts]
        cap = max(map(len, encoded))
        while True:
            shown = [rollout[:cap].decode(errors="ignore") for rollout in encoded]
            longest = sorted(shown, key=lambda rollout: len(rollout.encode()))[-slots:]
            try:
                await self._ask(layout, [longest], [criterion], lambda _: None)
            except TooLong:
                if not truncate or (cap := cap * 3 // 4) < _SHORTEST_CUT:
                    raise
            else:
                cut = [position for position, rollout in enumerate(encoded) if len(rollout) > cap]
                return replace(self, rollouts=shown, truncated=cut)

    async def _judge(
        self, layout: Layout, shown: Sequence[Sequence[str]], criteria: Sequence[str], readout: Readout
    ) -> Verdicts:
        if not shown or not criteria:
            return Verdicts(np.zeros((len(shown), len(criteria))), None, 0, 0)
        read = read_reasoned if self.judge.reasoning else read_direct
        readings = await self._ask(layout, shown, criteria, lambda reply: (*read(reply, layout.labels), reply.usage))
        masses = [mass for _, mass, _ in readings if mass is not None]
        usages = [usage for _, _, usage in readings if usage]
        computed = [usage.computed_tokens for usage in usages if usage.computed_tokens is not None]
        return Verdicts(
            values=readout(np.array([logprobs for logprobs, _, _ in readings])).reshape(len(shown), len(criteria)),
            label_mass=float(np.mean(masses)) if masses else None,
            prompt_tokens=sum(usage.prompt_tokens for usage in usages),
            computed_tokens=sum(computed) if len(computed) == len(readings) else None,
        )

    async def _ask(
        self, layout: Layout, shown: Sequence[Sequence[str]], criteria: Sequence[str], read: Callable[[Reply], T]
    ) -> list[T]:
        wordings = [self.judge.escape(criterion) for criterion in criteria]

        def write(verdict: int) -> str:
            view, criterion = divmod(verdict, len(criteria))
            return layout.message(self.task, shown[view], wordings[criterion], self.judge.reasoning)

        try:
            with engine_failures():
                return await self.judge.chat.complete(self.task, range(len(shown) * len(criteria)), write, read)
        except Overflow:
            size = len(self.task) + max(sum(map(len, rollouts)) for rollouts in shown)
            limit = f" of {self.judge.context_length} tokens" if self.judge.context_length else ""
            raise TooLong(
                f"a verdict on up to {size} characters of task and rollouts exceeds the judge's context{limit}"
            ) from None
