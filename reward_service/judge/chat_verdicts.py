"""Get verdicts out of a chat model: what to ask first, how to ask again, and which scale to read them on."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from reward_service.engines.asking import Questions
from reward_service.engines.base import BadReply
from reward_service.engines.chat_api import Reply
from reward_service.engines.openai import ChatEngine
from reward_service.engines.replies import Usage
from reward_service.engines.server import Server

from .chat_reply import StillThinking, read_direct, read_reasoned
from .layout import COMPARE, Layout
from .questions import Question

_FEW = 16  # So few verdicts all go at once: finding a bad rollout early would save less than the wait costs.
_RARE = 0.02  # Up to this share of replies without probabilities are asked again.
_FIRST_SPARE_ASKS = 4.0  # Otherwise one early reply without them would set the scale.
_MOST_SPARE_ASKS = 20  # A long calm must not save up for a storm.

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Reading:
    logprobs: tuple[float, ...]  # of the labels
    mass: float | None  # None if the reply only named one
    prompt_tokens: int
    computed_tokens: int | None

    @classmethod
    def of(cls, reply: Reply, logprobs: tuple[float, ...], mass: float | None) -> "Reading":
        usage = reply.usage or Usage()
        return cls(logprobs, mass, usage.prompt_tokens, usage.computed_tokens)


class ChatVerdicts:
    def __init__(self, chat: ChatEngine, reasoning: bool) -> None:
        self.probabilities = bool(chat.greeting.tokens) and not reasoning
        self._chat = chat
        self._reasoning = reasoning
        self._spare_asks = _FIRST_SPARE_ASKS

    async def ask(
        self,
        layout: Layout | Question,
        task: str,
        rollouts: Sequence[str],
        views: Sequence[Sequence[int]],
        criteria: Sequence[str],
    ) -> list[Reading]:
        """A reading for each view and, within it, each criterion."""

        def message(verdict: int, bad: int = 0) -> str:
            view, criterion = divmod(verdict, len(criteria))
            shown = [rollouts[position] for position in views[view]]
            return layout.message(task, shown, criteria[criterion], self._reasoning, _reminder(bad))

        async def ask(server: Server, verdict: int, bad: int) -> Reading:
            reply = await self._chat.complete(server, message(verdict, bad))
            try:
                reading = self._read(reply, layout)
            except BadReply:
                first, *others = (rollouts[position] for position in views[verdict // len(criteria)])
                if others != [first]:
                    raise
                return Reading.of(reply, (0.0, 0.0), 0.0)  # Cutting can leave two rollouts equal. They do tie.
            self._keep_to_one_scale(reading, may_ask_again=bad < 2)
            return reading

        questions = Questions(
            count=len(views) * len(criteria),
            key=lambda verdict: hashlib.sha256(message(verdict).encode()).digest(),
            ask=ask,
            control=self._control,
            first=[view * len(criteria) for view in _scouts(views)] if len(views) * len(criteria) > _FEW else [],
        )
        return await self._chat.fleet.ask(task, questions)

    async def _control(self, server: Server, bad: int) -> None:
        self._read(await self._chat.complete(server, greeting(self._reasoning, _reminder(bad))))

    def _read(self, reply: Reply, layout: Layout | Question = COMPARE) -> Reading:
        try:
            logprobs, mass = (read_reasoned if self._reasoning else read_direct)(reply, layout.labels)
        except StillThinking:
            self._chat.leave_room_to_think()
            self._spare_asks = 0  # A verdict after a thought never has probabilities.
            raise
        return Reading.of(reply, tuple(logprobs.tolist()), mass)

    def _keep_to_one_scale(self, reading: Reading, *, may_ask_again: bool) -> None:
        self._spare_asks = min(self._spare_asks + _RARE, _MOST_SPARE_ASKS)
        if not self.probabilities or reading.mass is not None:
            return
        self._spare_asks -= 1
        if self._spare_asks < 0:
            self.probabilities = False
            log.warning("Only some of the judge's replies have probabilities, so all now count as 0.95 or 0.05.")
        elif may_ask_again:
            raise BadReply("its reply has no probabilities.")


def greeting(reasoning: bool, reminder: str = "") -> str:
    """A verdict that any sound judge gives."""
    return COMPARE.restating("Greet me.").message("Greet me.", ("Hello!", "No."), "is polite", reasoning, reminder)


def _reminder(bad: int) -> str:
    """At temperature 0 the same words would get the same reply, so each try has its own."""
    return f" This is try {bad + 1}: give the answer in that form even if the case is close or poor." if bad else ""


def _scouts(views: Sequence[Sequence[int]]) -> list[int]:
    """Each rollout's first and last view. One that the judge never takes then shows before the rest are paid for."""
    last = {rollout: position for position, view in enumerate(views) for rollout in view}
    first = {rollout: position for position, view in reversed(list(enumerate(views))) for rollout in view}
    return sorted({*first.values(), *last.values()})
