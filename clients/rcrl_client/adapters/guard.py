"""Stop a training whose rewards have stopped teaching anything."""

from collections.abc import Collection, Sequence
from statistics import fmean

from ..errors import ContentRefused, TrainingStopped
from ..schemas import Result

MAX_REFUSED_SHARE = 0.01
ROUNDING_NOISE = 0.03  # How far a judge in bfloat16 can move a reward.


def is_tied(result: Result) -> bool:
    return max(result.rewards) - min(result.rewards) < 1e-9


def without_noise(result: Result, exact: Collection[str]) -> Result:
    """Tie a group whose rewards differ by no more than rounding, which dividing by their deviation would blow up.

    The `exact` criteria are the caller's scores. They have no noise, and keep their differences.
    """
    if max(result.rewards) - min(result.rewards) > ROUNDING_NOISE:
        return result
    judged = sum(each.weight * fmean(each.rewards) for each in result.criteria if each.name not in exact)
    level = round(judged * 1024) / 1024  # The mean of copies of this is exact in float32 too.
    scored = [each for each in result.criteria if each.name in exact]
    rewards = [level + sum(each.weight * each.rewards[n] for each in scored) for n in range(len(result.rewards))]
    return result.model_copy(update={"rewards": rewards})


class Guard:
    """Watches training groups."""

    def __init__(self, max_tied_groups: int) -> None:
        self._max_tied = max_tied_groups
        self._groups = self._refused = self._tied = 0

    def observe(self, outcomes: Sequence[Result | ContentRefused], divides: bool) -> None:
        refusal, empty = None, False
        for outcome in outcomes:
            self._groups += 1
            if isinstance(outcome, ContentRefused):
                self._refused += 1
                refusal = outcome
            else:
                self._tied = self._tied + 1 if is_tied(outcome) else 0
                empty = len(outcome.empty) == len(outcome.rewards)
        # One refusal early on says nothing about their share.
        if refusal and self._refused > max(1, MAX_REFUSED_SHARE * self._groups):
            raise TrainingStopped(
                f"rcrl refused {self._refused} of {self._groups} training groups, which is over "
                f"{MAX_REFUSED_SHARE:.0%}. The last: {refusal}",
                "too_many_refused",
            )
        if self._tied >= self._max_tied:
            cause = (
                "every rollout is empty: its reasoning never closes within the length limit, or `reasoning` is wrong"
                if empty
                else "the rollouts are identical, or the judge cannot tell them apart"
            )
            if divides and not empty:
                cause += f" by more than {ROUNDING_NOISE}, as it must while the trainer divides by the deviation"
            raise TrainingStopped(f"{self._tied} training groups in a row gave no advantage; {cause}", "no_signal")
