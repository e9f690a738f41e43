"""The one primitive of the token engines: prompts that share prefixes in, label log-probabilities out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Segment = tuple[int, ...]
# The head, the rollouts, then the tail: the question and the criterion. Prompts that start alike share that work.
Prompt = tuple[Segment, ...]


class EngineError(Exception):
    """The engine gave no usable answer. The message never holds a prompt's text or a key."""


class DeviceLost(EngineError):
    """Only a new process can use the device again."""


class QuotaExhausted(EngineError):
    """The account has nothing left to spend, so trying again soon would not help."""


class BadReply(EngineError):
    """One request got no verdict. The server may be well, and another try may get one."""


class Unanswerable(Exception):
    """One question stayed without a verdict while the server answered others. Both fields are questions' positions."""

    def __init__(self, cause: str, question: int, answered: Collection[int]) -> None:
        super().__init__(cause)
        self.question = question
        self.answered = answered


@dataclass(frozen=True)
class LabelLogprobs:
    logprobs: NDArray[np.float64]  # [prompts, labels], normalised over the whole vocabulary
    computed_tokens: NDArray[np.int64] | None  # [prompts]; a shared token counts for the first prompt that needs it


class TokenEngine(Protocol):
    @property
    def context_length(self) -> int: ...

    async def label_logprobs(self, prompts: Sequence[Prompt], labels: Sequence[int]) -> LabelLogprobs:
        """Score each label as the token after each prompt. Cancelling the call drops its remaining work."""

    async def healthy(self) -> bool: ...

    async def aclose(self) -> None: ...
