"""Refuse a caller whose idea of a run is out of date: of its reward, its place or its trainer."""

from rcrl_client.schemas import Group

from ..errors import ServiceError
from .records import JudgeIdentity, RunRecord, RunTransaction

_TRAINER_MARK = "."  # In a trainer's fingerprint, its id follows this.


def check_reward(run: RunTransaction, judge: JudgeIdentity, fingerprint: str | None = None) -> None:
    """Refuse to go on if the reward would not be the one that the run, or the caller, started with."""
    record = run.record
    if record.judge and (other := record.judge.change_to(judge)):
        raise changed(run.name, f"it was judged by {record.judge.model}, and the service now runs {other}", "")
    if fingerprint is None:
        return
    expected, current = fingerprint.partition(_TRAINER_MARK)[0], record.fingerprint(judge)
    if expected == current:
        return
    reward, _, instance_id = expected.partition("-")
    if instance_id and (current.startswith(f"{reward}-") or not run.stored):
        raise _lost(run.name, "it was deleted or overwritten, or the store was emptied")
    amended = f". It was amended at step {record.amendments[-1].step}; resume the training" if record.amended else ""
    raise ServiceError(
        "run_changed",
        f"fingerprint: the settings or the judge of run {run.name!r} have changed since it was issued{amended}",
    )


def check_version(run: RunTransaction, group: Group) -> None:
    if group.run_version and run.record.version().is_behind(group.run_version):
        raise _lost(run.name, "the store holds an older state than this client has seen, as it does after a restore")


def is_outsider(run: RunTransaction, group: Group) -> bool:
    """Whether the run has a trainer, and this group is somebody else's. A rival trainer's is refused."""
    record, trainer = run.record, (group.fingerprint or "").partition(_TRAINER_MARK)[2] or None
    if trainer == record.trainer:
        return False
    if trainer:
        how = "another training has started under its name" if record.trainer else "it was rewound, restored or remade"
        raise ServiceError(
            "run_taken",
            f"run {run.name!r} is no longer this trainer's: {how}. "
            "Give each training a name of its own, or resume this one from its checkpoint",
        )
    needs_the_count = group.step is None and not group.criteria and record.next_step is not None
    if group.split == "train" and (group.fingerprint or needs_the_count):
        raise ServiceError(
            "run_taken",
            f"run {run.name!r} has another trainer. Use another name, or take it over with POST /runs/{run.name}/start",
        )
    return True


def trainers_fingerprint(record: RunRecord, judge: JudgeIdentity) -> str:
    return f"{record.fingerprint(judge)}{_TRAINER_MARK}{record.trainer}"


def changed(name: str, how: str, amend_option: str | None) -> ServiceError:
    """`amend_option` is what `rcrl runs amend` needs to make this change, or None if it cannot."""
    on_purpose = "" if amend_option is None else f"Accept it with `rcrl runs amend {name}{amend_option}`. Or else: "
    return ServiceError(
        "run_changed",
        f"run {name!r} has scored, so its reward is fixed, but {how}. "
        f"{on_purpose}Undo that, use a new run name, or DELETE /runs/{name}",
    )


def _lost(name: str, how: str) -> ServiceError:
    return ServiceError(
        "run_state_lost",
        f"run {name!r} has lost its place in the curriculum: {how}. Put the latest store back, or resume from a "
        f"checkpoint: PUT the run if it is missing, and POST the step to /runs/{name}/rewind",
    )
