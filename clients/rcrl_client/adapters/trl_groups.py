"""Cut the rollouts of all ranks into groups, by position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import TrainingStopped
from .columns import plain
from .rollouts import SampledGroup, SampledRollout


@dataclass(frozen=True)
class GatheredRollout:
    prompt: Any
    asked: Any  # The dataset's prompt, before an environment added its first message.
    rollout: SampledRollout
    known: Mapping[str, Any]


def groups_of(batch: Sequence[GatheredRollout], size: int) -> list[SampledGroup]:
    groups = []
    for first in range(0, len(batch), size):
        members = batch[first : first + size]
        prompt, asked = members[0].prompt, members[0].asked
        if [each.asked for each in members] != [asked] * size:
            message = f"rows {first} to {first + size - 1} of the batch are not {size} rollouts of one prompt"
            raise TrainingStopped(message, "broken_group")
        if all(each.prompt == prompt for each in members):
            groups.append(SampledGroup(plain(prompt), [each.rollout for each in members], members[0].known))
        else:
            groups.append(SampledGroup(plain(asked), list(map(_with_opening, members)), members[0].known))
    return groups


def _with_opening(member: GatheredRollout) -> SampledRollout:
    """Environments opened a group's rollouts differently, so the judge sees each one's opening as its first turn."""
    asked, seen = (plain(prompt[-1]["content"]) for prompt in (member.asked, member.prompt))
    if isinstance(seen, list) and isinstance(asked, str):  # TRL has made the prompt's text the first part.
        asked = seen[:1]
    opening = [{"role": "user", "content": added}] if (added := seen[len(asked) :]) else []
    return replace(member.rollout, turns=[*opening, *member.rollout.turns])
