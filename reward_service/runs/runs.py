"""What users and operators do to a run."""

from pydantic import ValidationError

from rcrl_client.schemas import (
    Amendment,
    CriterionWeight,
    History,
    Run,
    RunSettings,
    Sample,
    SampleSummary,
    Stage,
    StageAction,
    explain,
)

from ..curriculum.plan import Plan
from ..curriculum.weights import at_stage
from ..errors import ServiceError, needs_token
from ..monitoring import history, kept
from ..store.backend import TABLES, Backend
from ..store.scrubber import Scrubber
from ..store.transaction import Store
from .amendments import adopts_judge, amend
from .pacing import alerts, open_alerts
from .records import DEFAULT_RUN, JudgeIdentity, RunRecord, RunTransaction

MAX_RUNS = 1000


class Runs:
    def __init__(self, backend: Backend, judge: JudgeIdentity) -> None:
        self.store = Store(backend, RunTransaction)
        self.scrubber = Scrubber(backend)
        self.judge = judge

    async def get(self, name: str) -> Run:
        return self._describe(await self.store.read(name))

    async def all(self) -> list[Run]:
        found = [await self.store.read(name) for name in sorted({DEFAULT_RUN, *await self.store.backend.names()})]
        return [self._describe(run) for run in found if run.stored or run.name == DEFAULT_RUN]

    async def put(self, name: str, settings: RunSettings, *, has_token: bool) -> Run:
        async def put(run: RunTransaction) -> Run:
            # Leaving `keep_rollouts` out must not turn the keeping of text back on.
            keeping = {"keep_rollouts": run.record.plan.settings.keep_rollouts} if run.stored else {}
            try:
                given = RunSettings(**keeping | settings.model_dump(exclude_unset=True))
            except ValidationError as error:
                raise ServiceError("invalid_request", explain(error)) from None
            placed = run.record.plan.criteria if run.stored and run.record.amended else ()
            wanted = RunRecord.of(Plan.of(given, placed))
            if not run.stored and len(await self.store.backend.names()) >= MAX_RUNS:
                raise ServiceError("invalid_request", f"the store holds {MAX_RUNS} runs, its limit; delete some")
            if run.stored and run.record.plan_digest == wanted.plan_digest:
                self.check(run)
                if run.record.plan == wanted.plan:
                    return self._describe(run)
                run.record.plan = wanted.plan
                if not wanted.plan.settings.keep_rollouts:
                    kept.forget_rollouts(run, run.record)
            elif run.stored and run.record.judge:
                raise _other_settings(name, run.record.plan, wanted.plan)
            else:
                run.record = wanted
                run.changes.cleared.update(TABLES)
            if run.stored and not has_token:
                raise needs_token(f"run {name!r} exists with other settings, and changing them")
            run.save()
            return self._describe(run)

        before = await self.store.read(name)
        described = await self.store.update(name, put)
        if before.stored and before.record.plan.settings.keep_rollouts and not described.settings.keep_rollouts:
            self.scrubber.begin(name)
        await self.scrubber.confirm(name)
        return described

    async def amend(self, name: str, amendment: Amendment) -> Run:
        async def change(run: RunTransaction) -> Run:
            if not adopts_judge(amendment):
                self.check(run)
            if amend(run.record, amendment, self.judge):
                run.save()
            return self._describe(run)

        return await self.store.update(name, change)

    async def delete(self, name: str) -> None:
        if name not in self.scrubber.unconfirmed or (await self.store.read(name)).stored:  # Or else it is a repeat.
            await self.get(name)  # A misspelt name must not look like private text removed.
            await self.store.backend.delete(name)
            self.scrubber.begin(name)
        await self.scrubber.confirm(name)

    async def steer(self, name: str, order: StageAction) -> Run:
        async def steer(run: RunTransaction) -> Run:
            plan, boundaries = run.record.plan, run.record.boundaries
            if order.action != "advance":
                run.record.boundaries = boundaries.model_copy(update={"held": order.action == "hold"})
            elif boundaries.at_last_stage(plan):
                raise ServiceError("invalid_request", f"run {name!r} has already opened its last stage")
            else:
                run.record.boundaries = boundaries.advanced(plan)
            run.save()
            return self._describe(run)

        return await self.store.update(name, steer)

    async def rewind(self, name: str, step: int, *, has_token: bool) -> Run:
        async def rewind(run: RunTransaction) -> Run:
            record = run.record
            if not has_token:
                if step or record.replies or record.rewinds:
                    raise needs_token(f"rewinding run {name!r}")
                return self._describe(run)  # It has not begun, so there is nothing to forget.
            if step and record.plan.settings.pacing == "adaptive" and record.boundaries.frontier < 0:
                message = f"run {name!r} paces itself and has not trained, so its stage at step {step} is unknown"
                raise ServiceError("run_state_lost", f"{message}. Restore the run, or start another")
            record.rewinds += 1
            record.boundaries = record.boundaries.rewound(record.plan, step)
            record.count = step * (record.plan.settings.groups_per_step or 0)
            # Their steps and stages belong to the abandoned branch.
            run.changes.cleared.update(("tickets0", "tickets1"))
            record.groups -= await history.forget_from(run, record, step)
            for amendment in record.amendments:  # They stay in force, now from this step.
                amendment.step = min(amendment.step, step)
            run.save()
            return self._describe(run)

        return await self.store.update(name, rewind)

    async def history(self, name: str, start: int, points: int) -> History:
        run = await self.store.read(name)
        return History(
            boundaries=list(run.record.boundaries.starts),
            alerts=alerts(run.record),
            steps=await history.read_steps(run, start, points),
            progress=await history.read_curve(run, start, points),
        )

    async def samples(self, name: str) -> list[SampleSummary]:
        run = await self.store.read(name)
        return await kept.samples(run, run.record)

    async def sample(self, name: str, number: int) -> Sample:
        run = await self.store.read(name)
        return await kept.sample(run, run.record, number)

    def check(self, run: RunTransaction, fingerprint: str | None = None) -> None:
        """Refuse to go on if the reward would not be the one that the run, or the caller, started with."""
        record = run.record
        if record.judge and (other := record.judge.change_to(self.judge)):
            raise changed(run.name, f"it was judged by {record.judge.model}, and the service now runs {other}", "")
        if fingerprint is None or fingerprint == (current := record.fingerprint(self.judge)):
            return
        reward, _, instance_id = fingerprint.partition("-")
        if instance_id and (current.startswith(f"{reward}-") or not run.stored):
            raise ServiceError(
                "run_state_lost",
                f"run {run.name!r} has lost its place in the curriculum: it was deleted, or the store was emptied. "
                f"Restore the store or, with fixed pacing, PUT the run and POST its step to /runs/{run.name}/rewind",
            )
        amended = (
            f". It was amended at step {record.amendments[-1].step}; resume the training" if record.amended else ""
        )
        raise ServiceError(
            "run_changed",
            f"fingerprint: the settings or the judge of run {run.name!r} have changed since it was issued{amended}",
        )

    def _describe(self, run: RunTransaction) -> Run:
        record, plan = run.record, run.record.plan
        stage = record.boundaries.stage(plan, record.latest_step or 0)
        weights = {criterion.name: criterion.weight for criterion in at_stage(plan, stage)}
        return Run(
            name=run.name,
            fingerprint=record.fingerprint(self.judge),
            settings=plan.settings,
            judge=(record.judge or self.judge).model,
            latest_step=record.latest_step,
            groups=record.groups,
            next_step=record.next_step,
            stage=Stage(index=stage, count=plan.stage_count),
            boundaries=list(record.boundaries.starts),
            held=record.boundaries.held,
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


def changed(name: str, how: str, amend_option: str | None) -> ServiceError:
    """`amend_option` is what `rcrl runs amend` needs to make this change, or None if it cannot."""
    on_purpose = "" if amend_option is None else f"Accept it with `rcrl runs amend {name}{amend_option}`. Or else: "
    return ServiceError(
        "run_changed",
        f"run {name!r} has scored, so its reward is fixed, but {how}. "
        f"{on_purpose}Undo that, use a new run name, or DELETE /runs/{name}",
    )


def _other_settings(name: str, old: Plan, new: Plan) -> ServiceError:
    names = [name for name, value in old.settings if value != getattr(new.settings, name)] or ["rubric text"]
    option = " --rubric RUBRIC" if names[0].startswith("rubric") and len(names) == 1 else None
    return changed(name, f"this request changes its {', '.join(names)}", option)
