"""Generated groups with exact token counts. Each has a new task, so no cache knows more than the instructions."""

import random
from dataclasses import dataclass

from transformers import AutoTokenizer

from reward_service.judge.encoder import Encoder
from reward_service.judge.layout import COMPARE

WORDS = """
the a and of to in on with from under over after before while because but never always again still only
she he they we you it her his their nobody someone mother father child doctor stranger king sister friend
walked found said knew opened carried watched lost kept heard wrote waited turned broke remembered asked
river house door letter night morning garden window road fire stone winter voice city ship forest table
old cold small bright quiet heavy strange empty green dark warm broken long last first good bad true
"""
HEAD_TOKENS = 118  # instructions and task
CRITERION_TOKENS = 41  # a criterion and the answer's last words


@dataclass(frozen=True)
class Shape:
    group: int
    length: int
    criteria: int

    def __str__(self):
        return f"{self.group} x {self.length} x {self.criteria}"

    @property
    def subtree_tokens(self):
        """About what one rollout's views in the first slot cost."""
        return self.length + (self.group - 1) * (self.length + self.criteria * CRITERION_TOKENS)


@dataclass(frozen=True)
class Group:
    task: str
    rollouts: list[str]
    criteria: list[str]


class Writer:
    def __init__(self, model):
        tokenizer = AutoTokenizer.from_pretrained(model)
        layout = Encoder(model, tokenizer).layout(COMPARE)
        self._words = [word for word in WORDS.split() if len(tokenizer.tokenize(f"{word} {word}")) == 2]
        self._task = HEAD_TOKENS - len(layout.frames[0] + layout.frames[1])
        self._criterion = CRITERION_TOKENS - len(layout.frames[-1])
        self._random = random.Random(0)

    def group(self, shape):
        return Group(
            self._text(self._task),
            [self._text(shape.length) for _ in range(shape.group)],
            [self._text(self._criterion) for _ in range(shape.criteria)],
        )

    def _text(self, tokens):
        # Each text has a vocabulary of its own, so that verdicts differ by more than rounding.
        return " ".join(self._random.choices(self._random.sample(self._words, 30), k=tokens))
