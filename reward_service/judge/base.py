"""What scoring needs from a judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from reward_service.errors import ServiceError

from .questions import Question
from .rollout import Rollout, Task

Floats = NDArray[np.float64]
# Two rollouts by position: the one shown first, then the one shown second.
View = tuple[int, int]

STATED = 0.95  # the probability given to a verdict that comes without one
_SAID_YES, _SAID_NO = 5.0, -7.0  # the evidence from such an answer to the guard. One of each is too little to hide by.


@dataclass(frozen=True)
class Verdicts:
    values: Floats  # [views or rollouts, criteria], all finite
    label_mass: float | None  # the mean; None if the engine gave no probabilities
    prompt_tokens: int
    computed_tokens: int | None


@dataclass(frozen=True)
class Threshold:
    """How to read one judge's answers to one question. A small judge's own 0 is far from where they turn to yes."""

    turning_point: float
    slope: float  # larger, the better it tells yes from no
    word_holds: bool = True  # whether the likelier label alone is right often enough

    def evidence(self, answers: Verdicts) -> Floats:
        """The log-odds that the true answer is yes."""
        odds = answers.values[:, 0]
        if answers.label_mass is not None:
            return self.slope * (odds - self.turning_point)
        if not self.word_holds:
            raise ServiceError(
                "judge_unavailable",
                "The judge's server has stopped giving probabilities, and the guard cannot read this judge without "
                "them. Use a server that always gives them, or a run with `guard: false`",
            )
        return np.where(odds > 0, _SAID_YES, _SAID_NO)


Thresholds = Mapping[str, Threshold]  # by question


@dataclass(frozen=True)
class Build:
    """Which weights a judge runs, and what it leaves out of their arithmetic. It is part of a run's fingerprint."""

    revision: str | None = None  # a digest of the weights, if the engine can see them
    depth: int | None = None  # how many layers read the rollouts, if not all
    int8: bool = False


class Case(Protocol):
    """One task and its rollouts, escaped and known to fit.

    A failed judge raises `judge_unavailable`. A sound one that will not judge these raises `NoVerdict`.
    """

    @property
    def truncated(self) -> Sequence[int]:
        """Positions of the rollouts that were cut to fit."""

    async def compare(self, views: Sequence[View], criteria: Sequence[str]) -> Verdicts:
        """The log-odds that the first rollout of each view meets each criterion better than the second."""

    async def rate(self, criteria: Sequence[str]) -> Verdicts:
        """How well each rollout meets each criterion, from 0 to 1."""


class Judge(Protocol):
    thresholds: Thresholds | None  # None if the guard does not protect this judge

    @property
    def model(self) -> str: ...

    @property
    def engine(self) -> str: ...

    @property
    def layout(self) -> str:
        """A digest of all that shapes a verdict but the model's name. It is part of a run's fingerprint."""

    @property
    def build(self) -> Build: ...

    @property
    def gives_probabilities(self) -> bool:
        """False if it only names a winner."""

    @property
    def context_length(self) -> int | None: ...

    @property
    def overhead_tokens(self) -> int:
        """What a verdict's prompt adds to its task, two rollouts and criterion."""

    async def prepare(
        self,
        task: Task | str,
        rollouts: Sequence[Rollout | str],
        criteria: Sequence[str],
        *,
        paired: bool,
        truncate: bool,
    ) -> Case:
        """Ready distinct, non-empty rollouts for `compare` (if `paired`) or `rate`, under any of `criteria`.

        A string is a plain task or rollout.
        Raises `TooLong` if a verdict would not fit and `truncate` is off or cannot help.
        """

    async def ask(self, question: Question, task: str, texts: Sequence[str]) -> Verdicts:
        """The log-odds of Yes about each text, as [texts, 1]. The task and the texts are short, and on one line."""

    async def healthy(self) -> bool: ...


class TooLong(Exception):
    """A verdict would exceed the judge's context. The message gives the sizes and the limit, where they are known."""

    def __init__(self, message: str, rollouts: Sequence[int] | None = None) -> None:
        super().__init__(message)
        self.rollouts = rollouts  # positions of those at fault; empty if the task is; None if a server won't say


class NoVerdict(ServiceError):
    """The judge answers other questions, and however often it is asked gives no verdict on one of these."""

    def __init__(self, cause: str, rollouts: Sequence[int], *, or_task: bool) -> None:
        super().__init__("judge_refused", f"the judge gives no verdict, though it answers other questions: {cause}")
        self.rollouts = rollouts  # positions of those that may be the cause
        self.or_task = or_task

    def naming(self, positions: Sequence[int]) -> ServiceError:
        """With the positions that `rollouts` have in their group."""
        fields = ", ".join(f"completions[{position}]" for position in positions[:8])
        return ServiceError(self.code, f"{' or '.join(filter(None, (fields, 'the prompt' * self.or_task)))}: {self}")
