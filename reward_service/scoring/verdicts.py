"""Put criteria to the judge, and keep count of what that cost."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from rcrl_client.schemas import Usage
from rcrl_client.schemas.limits import MAX_VERDICTS

from ..curriculum.weights import ActiveCriterion, wordings
from ..errors import ServiceError
from ..judge.base import Case, Floats, Verdicts, View
from .guard import Guard

_VERDICTS_PER_CALL = 16_384  # bounds the prompts that one large group holds in memory
_RATING_A_LOG_ODDS = 0.05  # what a unit of the guard's penalty takes from a rating


class CriterionVerdicts:
    """The judge's verdicts on one case, by criterion, with opposites subtracted, faults flipped and penalties paid."""

    def __init__(self, case: Case, criteria: Sequence[ActiveCriterion], guard: Guard) -> None:
        self._case = case
        self._penalties, self._guard_calls = guard.penalties, guard.calls
        self._wordings = wordings(criteria)
        self._calls: list[Verdicts] = []
        self._views: list[View] = []
        column = {text: position for position, text in enumerate(self._wordings)}
        self._own = [column[c.description] for c in criteria]
        self._opposite = [column[c.opposite or c.description] for c in criteria]
        self._opposed = np.array([c.opposite is not None for c in criteria])
        self._sign = np.array([-1.0 if c.fault else 1.0 for c in criteria])

    async def compare(self, views: Sequence[View]) -> Floats:
        """The log-odds that the first slot wins: [views, criteria]."""
        if not views:
            return np.empty((0, len(self._own)))
        if (verdicts := (len(self._views) + len(views)) * len(self._wordings)) > MAX_VERDICTS:
            raise ServiceError(
                "invalid_request",
                f"this group takes {verdicts} verdicts and the limit is {MAX_VERDICTS}; "
                "use mode `swiss`, fewer completions or fewer criteria",
            )
        per_call = _VERDICTS_PER_CALL // len(self._wordings)
        parts = [
            self._accept(await self._case.compare(views[start : start + per_call], self._wordings))
            for start in range(0, len(views), per_call)
        ]
        self._views += views
        first, second = self._penalties[np.array(views).T, None]
        odds: Floats = self._net(np.concatenate(parts)) - first + second
        return odds

    async def rate(self) -> Floats:
        """Scores in [0, 1]: [rollouts, criteria]."""
        centred = self._accept(await self._case.rate(self._wordings)) - 0.5
        rated = 0.5 + self._net(centred) / (1 + self._opposed)
        scores: Floats = np.clip(rated - _RATING_A_LOG_ODDS * self._penalties[:, None], 0, 1)
        return scores

    def usage(self, seconds: float) -> Usage:
        paid = [*self._calls, *self._guard_calls]
        computed = [call.computed_tokens for call in paid]
        return Usage(
            views=sum(len(call.values) for call in self._calls),
            verdicts=sum(call.values.size for call in self._calls),
            guard_verdicts=sum(call.values.size for call in self._guard_calls),
            prompt_tokens=sum(call.prompt_tokens for call in paid),
            computed_tokens=None if None in computed else sum(filter(None, computed)),
            seconds=seconds,
        )

    def label_mass(self) -> float | None:
        known = [(call.label_mass, call.values.size) for call in self._calls if call.label_mass is not None]
        return fmean(*zip(*known, strict=True)) if known else None

    def slot_bias(self) -> float | None:
        return float(self._log_odds().mean()) if self._views else None

    def order_agreement(self) -> float | None:
        row = {view: position for position, view in enumerate(self._views)}
        both = [(row[a, b], row[b, a]) for a, b in row if a < b and (b, a) in row]
        if not both:
            return None
        signs = np.sign(self._net(self._log_odds()))[np.array(both)]  # [pairs, 2, criteria]
        return float((signs[:, 0] == -signs[:, 1]).mean())

    def _log_odds(self) -> Floats:
        return np.concatenate([call.values for call in self._calls])

    def _net(self, values: Floats) -> Floats:
        net: Floats = (values[:, self._own] - self._opposed * values[:, self._opposite]) * self._sign
        return net

    def _accept(self, verdicts: Verdicts) -> Floats:
        if not np.isfinite(verdicts.values).all():
            raise ServiceError("judge_unavailable", "the judge returned a verdict that is not a number")
        self._calls.append(verdicts)
        return verdicts.values
