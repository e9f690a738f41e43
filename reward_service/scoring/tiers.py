"""What is settled by rule, without the judge: a rollout loses to every one of a higher tier."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import TypeVar

from ..curriculum.weights import ActiveCriterion
from ..errors import ServiceError
from ..judge.rollout import Rollout

T = TypeVar("T")
Scores = Mapping[str, Sequence[float]]

EMPTY = 0


def require_scores(scores: Scores, criteria: Sequence[ActiveCriterion]) -> None:
    for criterion in criteria:
        if criterion.score and criterion.score not in scores:
            raise ServiceError(
                "invalid_request",
                f"scores: has no {criterion.score!r}, which criterion {criterion.name!r} needs. "
                "Send every score that the rubric names, from the first step on",
            )


def tiers_of(
    rollouts: Sequence[Rollout],
    scores: Scores,
    criteria: Sequence[ActiveCriterion],
    unfinished: Collection[int],
    unjudged: Collection[Rollout],
) -> list[int]:
    """EMPTY, or else from 1 up with no gaps: by the required scores it has, if it finished, if it is judged."""
    required = [scores[criterion.score] for criterion in criteria if criterion.required and criterion.score]
    keys = {
        position: (sum(each[position] > 0 for each in required), position not in unfinished, rollout not in unjudged)
        for position, rollout in enumerate(rollouts)
        if rollout.turns
    }
    tier = {key: rank for rank, key in enumerate(sorted(set(keys.values())), EMPTY + 1)}
    return [tier[keys[position]] if position in keys else EMPTY for position in range(len(rollouts))]


def contested(items: Sequence[T], tiers: Sequence[int]) -> list[set[T]]:
    """The different items of each tier that has several. Only the judge can rank those."""
    by_tier = defaultdict(set)
    for item, tier in zip(items, tiers, strict=True):
        by_tier[tier].add(item)
    return [rivals for rivals in by_tier.values() if len(rivals) > 1]


def open_pairs(places: Sequence[int], tiers: Sequence[int]) -> list[tuple[int, int]]:
    return [pair for rivals in contested(places, tiers) for pair in combinations(rivals, 2)]
