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
        """What a policy wrote can cost its group, as a tie does. Only the data set's faults add up to a share."""
        refusal = None
        for outcome in outcomes:
            self._groups += 1
            self._tied = self._tied + 1 if isinstance(outcome, ContentRefused) or is_tied(outcome) else 0
            if isinstance(outcome, ContentRefused) and _is_the_prompts(outcome):
                self._refused += 1
                refusal = outcome
        # One refusal early on says nothing about their share.
        if refusal and self._refused > max(1, MAX_REFUSED_SHARE * self._groups):
            raise TrainingStopped(
                f"rcrl refused {self._refused} of {self._groups} training groups, which is over "
                f"{MAX_REFUSED_SHARE:.0%}. The last: {refusal}",
                "too_many_refused",
            )
        if outcomes and self._tied >= self._max_tied:
            message = f"{self._tied} training groups in a row gave no advantage; {_cause(outcomes[-1], divides)}"
            raise TrainingStopped(message, "no_signal")


def _cause(last: Result | ContentRefused, divides: bool) -> str:
    if isinstance(last, ContentRefused):
        return f"the last was refused: {last}"
    if len(last.empty) == len(last.rewards):
        return "every rollout is empty: its reasoning never closes within the length limit, or `reasoning` is wrong"
    margin = f" by more than {ROUNDING_NOISE}, as it must while the trainer divides by the deviation" if divides else ""
    return f"the rollouts are identical, or the judge cannot tell them apart{margin}"


def _is_the_prompts(refusal: ContentRefused) -> bool:
    return refusal.code == "rollout_too_long" and refusal.message.startswith("prompt")
