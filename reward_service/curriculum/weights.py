"""Which criteria judge a group, and how much each counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum

from rcrl_client.schemas import Criterion

from .plan import Plan
from .seeding import draw


@dataclass(frozen=True)
class Active:
    """A criterion with its share of the reward. The verdicts on a `fault` are flipped."""

    name: str
    description: str
    weight: float
    opposite: str | None = None
    fault: bool = False


def newest_half(k: int) -> list[float]:
    """The method's weights for k active criteria, oldest first."""
    return [1.0] if k == 1 else [1 / (2 * (k - 1))] * (k - 1) + [0.5]


def weigh(criteria: Sequence[Criterion], shares: Sequence[float] | None = None) -> list[Active]:
    """Weights in proportion to |weight| times the schedule's share, without those that come to 0."""
    heaviest = max(abs(criterion.weight) for criterion in criteria)
    return _normalised(
        [
            Active(c.name or "", c.description, abs(c.weight) / heaviest * share, c.opposite, c.weight < 0)
            for c, share in zip(criteria, shares or [1.0] * len(criteria), strict=True)
            if c.weight
        ]
    )


def at_stage(plan: Plan, stage: int) -> list[Active]:
    if plan.settings.schedule != "curriculum":
        return weigh(plan.criteria)
    k = stage + 1
    return weigh(plan.criteria[:k], newest_half(k) if plan.settings.weights == "newest_half" else None)


def for_group(plan: Plan, stage: int, step: int, seed: str) -> list[Active]:
    settings = plan.settings
    active = at_stage(plan, stage)
    newest = active[-1].name if settings.schedule == "curriculum" else None
    if settings.dropout:
        active = dropped_out(active, settings.dropout, step)
    if settings.criteria_per_group:
        kept = [criterion for criterion in active if criterion.name == newest]
        others = [criterion for criterion in active if criterion.name != newest]
        active = sampled(others, settings.criteria_per_group - len(kept), seed) + kept
    return [joined(active)] if settings.schedule == "joint" else active


def ever_used(plan: Plan) -> list[Active]:
    """The criteria of the last stage. A group that fits the judge under these fits at every stage."""
    whole = weigh(plan.criteria)
    return [*whole, joined(whole)] if plan.settings.schedule == "joint" else whole


def dropped_out(active: Sequence[Active], rate: float, step: int) -> list[Active]:
    """Leave each criterion out of this step with chance `rate`. One always stays."""
    luck = [draw("dropout", step, criterion.name) for criterion in active]
    bar = min(rate, max(luck))
    return _normalised([criterion for criterion, drawn in zip(active, luck, strict=True) if drawn >= bar])


def sampled(active: Sequence[Active], size: int, seed: str) -> list[Active]:
    """At most `size` criteria, with each one's expected weight unchanged and the same total.

    The weights lie end to end in a seeded order under a comb of `size` teeth, and each tooth carries an equal share.
    """
    if len(active) <= size:
        return list(active)
    share = sum(criterion.weight for criterion in active) / size
    edge = draw(seed, "comb")
    teeth = {}
    for criterion in sorted(active, key=lambda criterion: draw(seed, "order", criterion.name)):
        start, edge = edge, edge + criterion.weight / share
        teeth[criterion.name] = int(edge) - int(start)
    return [replace(criterion, weight=share * teeth[criterion.name]) for criterion in active if teeth[criterion.name]]


def joined(active: Sequence[Active]) -> Active:
    """One criterion that asks for all of them."""
    wording = [f"avoids this fault: {c.description}" if c.fault else c.description for c in active]
    return Active("whole_rubric", "; ".join(wording), 1.0)


def _normalised(active: Sequence[Active]) -> list[Active]:
    total = fsum(criterion.weight for criterion in active)
    return [replace(criterion, weight=criterion.weight / total) for criterion in active]
