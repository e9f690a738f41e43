"""Rollouts and groups as the adapters hold them, between a trainer and the wire."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schemas import Reasoning, without_reasoning

Turn = dict[str, Any]

# Tells the service that a message's reasoning is out already, whatever its prompt or its run says.
_SPLIT = {"reasoning_content": "(removed)"}


@dataclass(frozen=True)
class SampledRollout:
    turns: list[Turn]  # Chat messages, without reasoning.
    tokens: Sequence[int] = ()  # Those that the policy wrote, reasoning included.
    unfinished: bool = False
    scores: Mapping[str, float] = field(default_factory=dict)
    fault: str | None = None  # Why a score function gave it no number.

    @property
    def answer(self) -> str:
        """The words of the policy's last turn."""
        return next((turn["content"] for turn in reversed(self.turns) if turn["role"] == "assistant"), "")

    def completion(self, reasoning: Reasoning, prompt: Any) -> str | list[Turn]:
        """Its form on the wire: text, unless it has several turns or the service would look for reasoning in it."""
        answer, context = self.answer, prompt if isinstance(prompt, str) else ""
        if self.turns == [spoken(answer)] and without_reasoning(answer, reasoning, context) == answer:
            return answer
        return [turn | _SPLIT if turn["role"] == "assistant" else turn for turn in self.turns]


@dataclass(frozen=True)
class SampledGroup:
    prompt: Any
    rollouts: Sequence[SampledRollout]
    known: Mapping[str, Any] = field(default_factory=dict)  # What its row gives: criteria, reference and tools.

    def request(self, reasoning: Reasoning) -> dict[str, Any]:
        """The fields of a `Group`."""
        scores = {name: [rollout.scores[name] for rollout in self.rollouts] for name in self.rollouts[0].scores}
        return {
            "prompt": self.prompt,
            "completions": [rollout.completion(reasoning, self.prompt) for rollout in self.rollouts],
            **self.known,
            **({"scores": scores} if scores else {}),
            **({"unfinished": cut} if (cut := [n for n, each in enumerate(self.rollouts) if each.unfinished]) else {}),
        }


def spoken(text: str) -> Turn:
    return {"role": "assistant", "content": text}
