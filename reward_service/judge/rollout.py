"""What is judged, as typed turns. Nothing but the judge makes a prompt of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self


@dataclass(frozen=True)
class Call:
    number: int  # from 1, through the task and then the rollout
    tool: str
    arguments: str


@dataclass(frozen=True)
class Turn:
    role: str
    text: str  # without reasoning
    calls: tuple[Call, ...] = ()
    # Of a tool's result, where they are known.
    tool: str | None = None
    answers: int | None = None  # the number of its call


@dataclass(frozen=True)
class Exchange:
    speaker: ClassVar[str]  # whose words a bare text is
    turns: tuple[Turn, ...]

    @classmethod
    def plain(cls, text: str) -> Self:
        return cls((Turn(cls.speaker, text),) if text else ())

    @property
    def is_plain(self) -> bool:
        """Whether it is just its speaker's words, however they were sent."""
        return len(self.turns) < 2 and all(turn.role == self.speaker and not turn.calls for turn in self.turns)

    @cached_property
    def text(self) -> str:
        """For lengths, n-grams, seeds and stored keys. Text can imitate it, so a judge sees it only if it is plain."""
        spoken = [
            "\n".join(filter(None, (turn.text, *(f"[calls {call.tool} with {call.arguments}]" for call in turn.calls))))
            for turn in self.turns
        ]
        if len(spoken) == 1 and self.turns[0].role == self.speaker:
            return spoken[0]
        return "\n\n".join(f"{turn.role.capitalize()}: {text}" for turn, text in zip(self.turns, spoken, strict=True))


@dataclass(frozen=True)
class Rollout(Exchange):
    """What the policy did. With no turns, it gave no answer."""

    speaker = "assistant"

    @classmethod
    def of(cls, turns: tuple[Turn, ...]) -> Self:
        return cls(turns if any(turn.role == cls.speaker and (turn.text or turn.calls) for turn in turns) else ())


@dataclass(frozen=True)
class Task(Exchange):
    """The prompt, and what else the judge may know."""

    speaker = "user"
    reference: str = ""
    tools: tuple[str, ...] = ()  # each one's schema, as JSON
