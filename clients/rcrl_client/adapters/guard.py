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
            raise TrainingStopped(f"{self._tied} training groups in a row gave no advantage; {cause}", "no_signal")
