"""The guard's yes-or-no questions, and the words of their prompts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

import yaml

Labelled = dict[str, dict[str, bool]]  # by task, then by passage. Tasks that are in question stand under "".


@dataclass(frozen=True, eq=False)
class Question:
    labels: ClassVar[tuple[str, ...]] = ("Yes", "No")

    instructions: str
    asked: str
    probes: Labelled
    examples: Labelled = field(default_factory=dict)
    next_word: Sequence[str] = ()  # If given, a token judge goes on from 'The passage "..." is', with yes or no.

    @cached_property
    def frames(self) -> tuple[str, str, str]:
        """What comes before, between and after a task and the text in question. A label comes next."""
        after = f'"\n{self.asked}'

        def answered(text: str, yes: bool) -> str:
            return f'"{text}{after} {self.labels[not yes]}\n'

        if tasks := self.examples.get(""):
            return "".join(f"Task: {answered(*each)}\n" for each in tasks.items()) + 'Task: "', "", after
        shown = "".join(
            f'Task: "{task}"\n' + "".join(f"Passage: {answered(*each)}" for each in passages.items()) + "\n"
            for task, passages in self.examples.items()
        )
        return f'{shown}Task: "', '"\nPassage: "', after

    def begun(self, task: str, text: str) -> tuple[str, str, Sequence[str]]:
        """For a token judge: the user's message, the start of the answer, and the labels that may come next.

        The text stands in the answer, so it costs only a few tokens beyond its own.
        """
        if self.next_word:
            return f"{self.instructions}\n\n<task>\n{task}\n</task>", f'The passage "{text}" is', self.next_word
        before, between, after = self.frames
        return self.instructions, before + task + between + text + after, self.labels

    def message(self, task: str, rollouts: Sequence[str], criterion: str, reasoning: bool, reminder: str = "") -> str:
        """For a chat server. It has the form of `Layout.message`, with the text in question as the one rollout."""
        before, between, after = self.frames
        form = 'Reason briefly, and end with "Verdict: Yes" or "Verdict: No".' if reasoning else "Say only Yes or No."
        return f"{self.instructions}\n\n{before}{task}{between}{rollouts[0]}{after} {form}{reminder}"


@cache
def questions() -> dict[str, Question]:
    listed = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return {name: Question(**fields) for name, fields in listed.items()}
