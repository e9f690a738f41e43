"""One call's prompts, and how far the engine has got with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reward_service.engines.base import EngineError, LabelLogprobs, Prompt

Ints = NDArray[np.int64]

# A token that is computed in another way carries a mark above its id, so that it shares K/V only with its like.
TOKEN_ID = 2**32 - 1
SHALLOW = 2**32  # it is in a rollout, which the upper layers skip
LONG = 2**33  # its prompt is long enough to take the model's other set of RoPE frequencies


@dataclass(frozen=True)
class Marking:
    shallow: bool = False
    long_after: float = math.inf  # tokens in a prompt


@dataclass(frozen=True)
class Path:
    """Tokens from the start of a prompt, and the slot of the K/V pool that holds each."""

    tokens: Ints
    slots: Ints

    def __len__(self) -> int:
        return len(self.tokens)

    def first(self, count: int) -> "Path":
        return Path(self.tokens[:count], self.slots[:count])

    def shared_with(self, tokens: Ints) -> int:
        count = min(len(self), len(tokens))
        differ = np.flatnonzero(self.tokens[:count] != tokens[:count])
        return int(differ[0]) if len(differ) else count


ROOT = Path(np.empty(0, np.int64), np.empty(0, np.int64))


class Job:
    """Prompts are visited in sorted order, which is a depth-first walk of their prefix tree.

    So each shares with the one before it all that it shares with any, and the walk needs only one path's K/V.
    """

    def __init__(
        self, prompts: Sequence[Prompt], labels: Sequence[int], vocabulary: int, context_length: int, marking: Marking
    ) -> None:
        segments = {id(segment): segment for prompt in prompts for segment in prompt}
        if not all(0 <= min(ids) <= max(ids) < vocabulary for ids in (labels, *segments.values()) if len(ids)):
            raise EngineError(f"A token id is outside the model's vocabulary of {vocabulary}.")
        lengths = [sum(map(len, prompt)) for prompt in prompts]
        self.longest = max(lengths, default=0)
        if not labels or 0 in lengths:
            raise EngineError("A call needs at least one label, and at least one token in each prompt.")
        if self.longest > context_length:
            raise EngineError(f"A prompt of {self.longest} tokens exceeds the context of {context_length}.")

        self._arrays = {key: np.array(segment, np.int64) for key, segment in segments.items()}
        self._marking = marking
        self._order = sorted(range(len(prompts)), key=lambda at: (lengths[at] > marking.long_after, prompts[at]))
        self.prompts = [prompts[index] for index in self._order]
        self._logprobs = np.zeros((len(prompts), len(labels)))
        self._computed = np.zeros(len(prompts), np.int64)
        self._finite = True
        self.labels = list(labels)
        self.answered = 0
        self.path = ROOT  # where the walk stands

    def __len__(self) -> int:
        return len(self.prompts)

    @property
    def done(self) -> bool:
        return self.answered == len(self) or not self._finite

    @property
    def started(self) -> bool:
        return self.answered > 0 or len(self.path) > 0

    def release(self) -> None:
        """Give up the job's slots in the K/V pool."""
        self.path = ROOT

    @property
    def remaining(self) -> int:
        """A rough size of the work left, for ordering calls."""
        return (len(self) - self.answered) * self.longest

    def tokens(self, rank: int) -> Ints:
        """With their marks. A prompt's last token gives the answer, so it is never shallow."""
        prompt = self.prompts[rank]
        tokens = np.concatenate([self._arrays[id(segment)] for segment in prompt])
        if self._marking.shallow:
            tokens[len(prompt[0]) : len(tokens) - max(1, len(prompt[-1]))] |= SHALLOW
        if len(tokens) > self._marking.long_after:
            tokens |= LONG
        return tokens

    def stem_length(self, rank: int) -> int:
        """How much of a prompt a later call is likely to repeat: the head and the first rollout."""
        prompt = self.prompts[rank]
        return sum(map(len, prompt[: max(2, len(prompt) - 2)]))

    def spend(self, tokens: int) -> None:
        self._computed[self._order[self.answered]] += tokens

    def answer(self, logprobs: NDArray[np.floating]) -> bool:
        """Record the next prompt's log-probs, and say whether all so far are finite."""
        self._logprobs[self._order[self.answered]] = logprobs
        self.answered += 1
        self._finite &= bool(np.isfinite(logprobs).all())
        return self._finite

    def result(self) -> LabelLogprobs:
        if not self._finite:
            raise EngineError("The model's output is not finite. If it runs in float16, use bfloat16 or float32.")
        return LabelLogprobs(self._logprobs, self._computed)
