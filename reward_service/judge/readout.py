"""From label log-probabilities, shaped [..., labels], to verdicts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from reward_service.engines.base import EngineError, QuotaExhausted, Unanswerable
from reward_service.errors import ServiceError

from .base import Floats, NoVerdict

Readout = Callable[[Floats], Floats]


def log_odds(logprobs: Floats) -> Floats:
    return logprobs[..., 0] - logprobs[..., 1]


def expected_score(logprobs: Floats) -> Floats:
    """The mean score given that the answer is a score, with the lowest as 0 and the highest as 1."""
    weights = np.exp(logprobs - logprobs.max(axis=-1, keepdims=True))
    scores: Floats = weights @ np.linspace(0, 1, logprobs.shape[-1]) / weights.sum(axis=-1)
    return scores


@contextmanager
def engine_failures(views: Sequence[Sequence[int]], criteria: int) -> Iterator[None]:
    """Around a call for each of so many criteria, in each view of these rollouts."""
    try:
        yield
    except Unanswerable as error:
        shown = views[error.question // criteria]
        cleared = {rollout for verdict in error.answered for rollout in views[verdict // criteria]}
        raise NoVerdict(str(error), sorted(set(shown) - cleared or shown), or_task=not cleared) from None
    except QuotaExhausted as error:
        raise ServiceError("judge_quota_exhausted", f"The judge cannot be paid: {error}") from error
    except EngineError as error:
        raise ServiceError("judge_unavailable", f"The judge failed: {error}") from error
