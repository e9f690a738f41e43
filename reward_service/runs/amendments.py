"""Change a run's reward on purpose."""

from collections.abc import Iterator

from rcrl_client.schemas import Amendment, AmendmentRecord, Criterion

from ..curriculum.plan import Plan
from ..errors import ServiceError
from .records import JudgeIdentity, RunRecord

# Every group reads the run's record, so what amendments add to it is bounded.
MAX_AMENDMENTS = 32
MAX_CHANGES = 16
WORDING_CHARS = 200


def amend(record: RunRecord, amendment: Amendment, judge: JudgeIdentity) -> bool:
    """Apply it from the next training step on. False if it changes nothing."""
    step, changes = _next_training_step(record), []
    if record.judge and adopts_judge(amendment) and (other := record.judge.change_to(judge)):
        changes.append(f"The judge was {record.judge.model}, and the service now runs {other}.")
        record.judge = judge
        record.alert_state.change_judge(step)
    if amendment.rubric is not None:
        plan = Plan.of(record.plan.settings.model_copy(update={"rubric": amendment.rubric}), record.plan.criteria)
        if plan.digest() != record.plan_digest:
            _require_opened_stages(record, plan)
            changes += _rubric_changes(record.plan, plan)
            record.plan, record.plan_digest = plan, plan.digest()
    if not changes:
        return False
    if len(changes) > MAX_CHANGES:
        changes[MAX_CHANGES - 1 :] = [f"There are {len(changes) - MAX_CHANGES + 1} more changes."]
    record.amended += 1
    record.amendments.append(AmendmentRecord(step=step, changes=changes, fingerprint=record.fingerprint(judge)))
    del record.amendments[:-MAX_AMENDMENTS]
    return True


def adopts_judge(amendment: Amendment) -> bool:
    return amendment.adopt_judge or amendment.rubric is None


def _next_training_step(record: RunRecord) -> int:
    frontier = record.boundaries.frontier
    only_evaluated = record.latest_eval_step == frontier != record.latest_step
    return record.next_step or (frontier if only_evaluated else frontier + 1)


def _require_opened_stages(record: RunRecord, plan: Plan) -> None:
    """The run keeps its place only if the stages that it has been through are still there."""
    if plan.settings.schedule != "curriculum" or record.boundaries.frontier < 0:
        return
    opened = len(record.boundaries.starts) + 1
    if plan.stage_count < opened:
        raise ServiceError(
            "invalid_request",
            f"rubric: has {plan.stage_count} stage(s), and the run has opened {opened}. Send the whole rubric",
        )
    place = {criterion.name: position for position, criterion in enumerate(plan.staged)}
    for position, criterion in enumerate(record.plan.staged[:opened]):
        if place.get(criterion.name, position) != position:
            raise ServiceError(
                "invalid_request",
                f"rubric: would move {criterion.name!r}, whose stage has opened. "
                "Keep the opened criteria in their order, and add new ones after them",
            )


def _rubric_changes(old: Plan, new: Plan) -> list[str]:
    before, after = ({criterion.name: criterion for criterion in plan.criteria} for plan in (old, new))

    def changes() -> Iterator[str]:
        for name, criterion in after.items():
            if name not in before:
                yield f"Added {name}: {_shown(criterion)}."
            elif criterion != before[name]:
                yield f"Changed {name} from {_shown(before[name])} to {_shown(criterion)}."
        yield from (f"Removed {name}: {_shown(criterion)}." for name, criterion in before.items() if name not in after)
        if [name for name in before if name in after] != [name for name in after if name in before]:
            yield "Reordered the criteria."

    return list(changes())


def _shown(criterion: Criterion) -> str:
    others = criterion.model_dump(exclude={"name", "description"}, exclude_defaults=True)
    details = ", ".join(f"{key} {_clipped(value)}" for key, value in others.items())
    return f"{_clipped(criterion.description)} ({details})" if details else _clipped(criterion.description)


def _clipped(value: object) -> str:
    text = repr(value)
    return text if len(text) <= WORDING_CHARS else f"{text[:WORDING_CHARS]}..."
