"""Stop a training whose rewards have stopped teaching anything."""

from collections.abc import Sequence

from ..errors import ContentRefused, TrainingStopped
from ..schemas import Result

MAX_REFUSED_SHARE = 0.01


def is_tied(result: Result) -> bool:
    return max(result.rewards) - min(result.rewards) < 1e-9


class Guard:
    """Watches training groups."""

    def __init__(self, max_tied_groups: int) -> None:
        self._max_tied = max_tied_groups
        self._groups = self._refused = self._tied = 0

    def observe(self, outcomes: Sequence[Result | ContentRefused]) -> None:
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
            message = f"{self._tied} training groups in a row gave no advantage; {_cause(outcomes[-1])}"
            raise TrainingStopped(message, "no_signal")


def _cause(last: Result | ContentRefused) -> str:
    if isinstance(last, ContentRefused):
        return f"the last was refused: {last}"
    if len(last.empty) == len(last.rewards):
        return "every rollout is empty: its reasoning never closes within the length limit, or `reasoning` is wrong"
    return "the rollouts are identical, or the judge cannot tell them apart"


def _is_the_prompts(refusal: ContentRefused) -> bool:
    return refusal.code == "rollout_too_long" and refusal.message.startswith("prompt")
