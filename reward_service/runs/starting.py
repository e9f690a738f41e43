"""Ready a run for a training: give it its settings, set it to a step, and hand it to a trainer."""

from pydantic import ValidationError

from rcrl_client.schemas import RunSettings, Start, explain

from ..curriculum.counting import count_at
from ..curriculum.plan import Plan
from ..errors import ServiceError, unprotected
from ..monitoring import history, kept
from ..store.backend import RECORD, TABLES
from .expectations import changed, check_reward
from .records import JudgeIdentity, RunRecord, RunTransaction


def configure(run: RunTransaction, settings: RunSettings, judge: JudgeIdentity, *, overwrite: bool = False) -> bool:
    """False if the run is left as it is."""
    old = run.record if run.stored else None
    # Leaving `keep_rollouts` out must not turn the keeping of text back on.
    keeping = {"keep_rollouts": old.plan.settings.keep_rollouts} if old and not overwrite else {}
    try:
        given = RunSettings(**keeping | settings.model_dump(exclude_unset=True))
    except ValidationError as error:
        raise ServiceError("invalid_request", explain(error)) from None
    if given.guard and not judge.guard:
        raise unprotected()
    wanted = RunRecord.of(Plan.of(given, old.plan.criteria if old and old.amended and not overwrite else ()))
    if old is None or overwrite or (old.plan_digest != wanted.plan_digest and not old.judge):
        wanted.rewinds = old.rewinds + overwrite if old else 0  # No group of the new run joins the old one's work.
        run.record = wanted
        run.changes.cleared.update(TABLES)
        return True
    if old.plan_digest != wanted.plan_digest:
        raise _other_settings(run.name, old.plan, wanted.plan)
    check_reward(run, judge)
    if old.plan == wanted.plan:
        return False
    old.plan = wanted.plan
    if not wanted.plan.settings.keep_rollouts:
        kept.forget_rollouts(run, old)
    return True


async def rewind(run: RunTransaction, step: int) -> None:
    """It ends any trainer's hold on the run, as that trainer is at another step."""
    record, plan = run.record, run.record.plan
    if step and plan.settings.pacing == "adaptive" and record.boundaries.frontier < 0:
        message = f"run {run.name!r} paces itself and has not trained, so its stage at step {step} is unknown"
        raise ServiceError("run_state_lost", f"{message}. Restore the run, or start another")
    if record.leap and not record.leap.before.is_leap(plan, step):
        record.boundaries = record.leap.before
    record.rewinds += 1
    record.boundaries, record.leap, record.trainer = record.boundaries.rewound(plan, step), None, None
    per_step = plan.settings.groups_per_step
    record.count = count_at(step, per_step, record.groups_per_episode) if per_step else 0
    # Their steps and stages belong to the abandoned branch.
    run.changes.cleared.update(("tickets0", "tickets1"))
    if RECORD[0] not in run.changes.cleared:  # A new run has no rows, whatever the store still shows.
        record.groups -= await history.forget_from(run, record, step)
    for amendment in record.amendments:  # They stay in force, now from this step.
        amendment.step = min(amendment.step, step)


async def start(run: RunTransaction, order: Start, judge: JudgeIdentity) -> bool:
    """Return whether that changes a run which existed, beyond taking one that nobody has used."""
    old, overwrite = run.record if run.stored else None, order.overwrite and order.step == 0
    used = bool(old and (old.used or order.step))
    if old and order.step == 0 and not overwrite and await history.has_gone_past_the_start(run, old):
        furthest = max(old.boundaries.frontier, old.latest_probe_step or 0)
        raise ServiceError(
            "run_exists",
            f"run {run.name!r} has already trained to step {furthest}, and this training starts at 0. "
            "Resume from a checkpoint, choose another name, or set `overwrite` to delete the old run",
        )
    if not old and order.step and not order.settings:
        raise ServiceError("run_state_lost", f"there is no run {run.name!r} to resume; give its settings")
    reconfigured = False
    if order.settings or overwrite or not old:
        settings = order.settings or (old.plan.settings if old else RunSettings())
        reconfigured = configure(run, settings, judge, overwrite=overwrite)
    check_reward(run, judge)
    _require_known_stage(run, order.step)
    if order.groups_per_episode and not run.record.plan.settings.groups_per_step:
        raise ServiceError("invalid_request", "groups_per_episode: needs the setting groups_per_step")
    run.record.groups_per_episode = order.groups_per_episode
    await rewind(run, order.step)
    run.record.trainer = order.trainer
    return used or bool(old and reconfigured)


def _require_known_stage(run: RunTransaction, step: int) -> None:
    plan, boundaries = run.record.plan, run.record.boundaries
    if plan.settings.pacing == "adaptive" and boundaries.frontier >= 0 and boundaries.is_leap(plan, step):
        raise ServiceError(
            "run_state_lost",
            f"run {run.name!r} paces itself and has seen steps up to {boundaries.frontier}, so its stage at step "
            f"{step} is unknown. Put the latest store back, resume from an earlier checkpoint, or accept stages of "
            f"the greatest length in between with `rcrl runs rewind {run.name} {step}`",
        )


def _other_settings(name: str, old: Plan, new: Plan) -> ServiceError:
    names = [name for name, value in old.settings if value != getattr(new.settings, name)] or ["rubric text"]
    option = " --rubric RUBRIC" if names[0].startswith("rubric") and len(names) == 1 else None
    return changed(name, f"this request changes its {', '.join(names)}", option)
