"""Find the rollouts that the judge cannot take, so that they lose and the others are still judged."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..errors import ServiceError
from ..judge.base import Judge, TooLong
from ..judge.rollout import Rollout, Task

_SHORT = Rollout.plain("Yes.")


@dataclass(frozen=True)
class LengthCheck:
    judge: Judge
    task: Task
    criteria: Sequence[str]
    paired: bool

    async def at_fault(self, shown: Sequence[Rollout], error: TooLong) -> set[Rollout]:
        """At least one of `shown`, unless the task leaves no room for any, which refuses the group."""
        found = await self._by_trial(shown) if error.rollouts is None else {shown[place] for place in error.rollouts}
        if not found:
            raise _refusal("prompt (with its reference and tools)", error)
        return found

    async def _by_trial(self, shown: Sequence[Rollout]) -> set[Rollout]:
        """A chat server does not say who is at fault. Each trial that fits is paid for, so the longest go first."""
        longest_first = sorted(shown, key=lambda rollout: -len(rollout.text.encode()))
        found: set[Rollout] = set()
        for rollout in longest_first:
            if not await self._fits(rollout):
                found.add(rollout)
            elif found:
                return found
        if len(found) == len(shown) and not await self._fits(_SHORT):
            return set()
        return found or set(longest_first[:1])  # Another rollout's tags can take the last of the room.

    async def _fits(self, rollout: Rollout) -> bool:
        """Beside a rival of its own length."""
        criterion, both = [max(self.criteria, key=len)], [rollout] * (1 + self.paired)
        try:
            case = await self.judge.prepare(self.task, both, criterion, paired=self.paired, truncate=False)
            await (case.compare([(0, 1)], criterion) if self.paired else case.rate(criterion))
        except TooLong:
            return False
        except ServiceError as error:
            if error.status != 422:  # A judge that will not choose between equals has still read them.
                raise
        return True


def require_one_that_fits(rollouts: Sequence[Rollout], too_long: Collection[Rollout], error: TooLong) -> None:
    """Otherwise the rewards would be a tie that no judge gave."""
    answers = [position for position, rollout in enumerate(rollouts) if rollout.turns]
    if all(rollouts[position] in too_long for position in answers):
        raise _refusal(", ".join(f"completions[{position}]" for position in answers[:8]), error)


def _refusal(fields: str, error: TooLong) -> ServiceError:
    remedy = "Shorten them, use a judge with a longer context, or set the run's `truncate`"
    return ServiceError("rollout_too_long", f"{fields}: {error}. {remedy}")
