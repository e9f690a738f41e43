"""The one primitive of the token engines: prompts that share prefixes in, label log-probabilities out."""

from collections.abc import Sequence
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
