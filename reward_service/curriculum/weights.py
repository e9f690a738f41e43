"""Which criteria judge a group, and how much each counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum

from rcrl_client.schemas import Criterion

from .plan import Plan
from .seeding import draw


@dataclass(frozen=True)
class ActiveCriterion:
    """A criterion with its share of the reward. The verdicts on a `fault` are flipped."""

    name: str
    description: str
    weight: float
    opposite: str | None = None
    fault: bool = False
    score: str | None = None  # the caller's numbers that it ranks by, in place of the judge
    required: bool = False


def wordings(criteria: Sequence[ActiveCriterion]) -> list[str]:
    """Each distinct text that the judge is asked about."""
    return list(dict.fromkeys(text for c in criteria if not c.score for text in (c.description, c.opposite) if text))


def newest_half(k: int) -> list[float]:
    """The method's weights for k active criteria, oldest first."""
    return [1.0] if k == 1 else [1 / (2 * (k - 1))] * (k - 1) + [0.5]


def weigh(criteria: Sequence[Criterion], shares: Sequence[float] | None = None) -> list[ActiveCriterion]:
    """Weights in proportion to |weight| times the schedule's share, without those that come to 0.

    Required criteria come first. They have no weight, unless there is nothing else to have it.
    """
    required = [c for c in criteria if c.required]
    ranking = [c for c in criteria if not c.required]
    heaviest = max((abs(c.weight) for c in ranking), default=0)
    gate_weight = 0.0 if heaviest else 1 / len(required)
    gates = [ActiveCriterion(c.name or "", c.description, gate_weight, score=c.score, required=True) for c in required]
    return gates + _normalised(
        [
            ActiveCriterion(
                c.name or "", c.description, abs(c.weight) / heaviest * share, c.opposite, c.weight < 0, c.score
            )
            for c, share in zip(ranking, shares or [1.0] * len(ranking), strict=True)
            if c.weight
        ]
    )


def at_stage(plan: Plan, stage: int) -> list[ActiveCriterion]:
    opened = plan.staged[: stage + 1]
    if plan.settings.schedule != "curriculum" or not opened:
        return weigh(plan.criteria)
    shares = newest_half(len(opened)) if plan.settings.weights == "newest_half" else None
    return weigh([c for c in plan.criteria if c.required] + opened, shares)


def for_group(plan: Plan, stage: int, step: int, seed: str) -> list[ActiveCriterion]:
    settings = plan.settings
    opened = at_stage(plan, stage)
    gates, active = [c for c in opened if c.required], [c for c in opened if not c.required]
    if not active:
        return gates
    newest = active[-1].name if settings.schedule == "curriculum" else None
    if settings.dropout:
        active = dropped_out(active, settings.dropout, step)
    if settings.criteria_per_group:
        # The caller's scores cost the judge nothing, so they all stay.
        kept = [c for c in active if c.name == newest or c.score]
        others = [c for c in active if c not in kept]
        active = sampled(others, settings.criteria_per_group - sum(not c.score for c in kept), seed) + kept
    return gates + (joined(active) if settings.schedule == "joint" else active)


def whole_rubric(plan: Plan) -> list[ActiveCriterion]:
    """Every criterion at the rubric's own weight, as the judge is asked about them."""
    whole = weigh(plan.criteria)
    return joined(whole) if plan.settings.schedule == "joint" else whole


def most_verdicts_per_view(plan: Plan) -> int:
    """At the costliest stage, and under the costliest sample of criteria."""
    if plan.settings.schedule == "joint":
        return 1
    costs = sorted((1 + bool(c.opposite) for c in plan.criteria if not c.score), reverse=True)
    return sum(costs[: plan.settings.criteria_per_group])


def dropped_out(active: Sequence[ActiveCriterion], rate: float, step: int) -> list[ActiveCriterion]:
    """Leave each criterion out of this step with chance `rate`. One always stays."""
    luck = [draw("dropout", step, criterion.name) for criterion in active]
    bar = min(rate, max(luck))
    return _normalised([criterion for criterion, drawn in zip(active, luck, strict=True) if drawn >= bar])


def sampled(active: Sequence[ActiveCriterion], size: int, seed: str) -> list[ActiveCriterion]:
    """At most `size` criteria, with each one's expected weight unchanged and the same total.

    This is systematic sampling: the weights lie end to end in a seeded order, and `size` draws fall at equal distances.
    """
    if len(active) <= size:
        return list(active)
    share = sum(criterion.weight for criterion in active) / size
    edge = draw(seed, "comb")
    draws = {}
    for criterion in sorted(active, key=lambda criterion: draw(seed, "order", criterion.name)):
        start, edge = edge, edge + criterion.weight / share
        draws[criterion.name] = int(edge) - int(start)
    return [replace(criterion, weight=share * draws[criterion.name]) for criterion in active if draws[criterion.name]]


def joined(active: Sequence[ActiveCriterion]) -> list[ActiveCriterion]:
    """The caller's scores, then one criterion that asks the judge for all the others."""
    scored, judged = [c for c in active if c.score], [c for c in active if not c.score]
    if not judged:
        return scored
    wording = [f"avoids this fault: {c.description}" if c.fault else c.description for c in judged]
    return [*scored, ActiveCriterion("whole_rubric", "; ".join(wording), 1 - fsum(c.weight for c in scored))]


def _normalised(active: Sequence[ActiveCriterion]) -> list[ActiveCriterion]:
    total = fsum(criterion.weight for criterion in active)
    return [replace(criterion, weight=criterion.weight / total) for criterion in active]
