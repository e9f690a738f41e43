"""A run as users see it."""

from rcrl_client.schemas import CriterionWeight, Run, Stage

from ..curriculum.weights import at_stage, most_verdicts_per_view
from .pacing import open_alerts
from .records import JudgeIdentity, RunRecord, RunTransaction


def describe(run: RunTransaction, judge: JudgeIdentity) -> Run:
    record, plan = run.record, run.record.plan
    stage = record.boundaries.stage(plan, record.latest_step or 0)
    weights = {criterion.name: criterion.weight for criterion in at_stage(plan, stage)}
    return Run(
        name=run.name,
        fingerprint=record.fingerprint(judge),
        settings=plan.settings,
        judge=(record.judge or judge).model,
        guarded=bool((record.judge or judge).guard) and plan.settings.guard is not False,
        latest_step=record.latest_step,
        groups=record.groups,
        used=record.used,
        next_step=record.next_step,
        stage=Stage(index=stage, count=plan.stage_count),
        boundaries=settled_boundaries(record),
        held=record.boundaries.held,
        shortest_stage=plan.min_steps,
        verdicts_per_view=most_verdicts_per_view(plan),
        criteria=[
            CriterionWeight(
                name=c.name or "",
                description=c.description,
                weight=weights.get(c.name or "", 0.0),
                score=c.score,
                required=c.required,
            )
            for c in plan.criteria
        ],
        alerts=open_alerts(record),
        amendments=record.amendments,
    )


def settled_boundaries(record: RunRecord) -> list[int]:
    """Under adaptive pacing, those that a leap passed are a guess until training goes on from it."""
    guessed = record.leap if record.plan.settings.pacing == "adaptive" else None
    return list((guessed.before if guessed else record.boundaries).starts)
