"""What users and operators do to a run."""

from collections.abc import Awaitable, Callable

from rcrl_client.schemas import (
    Amendment,
    History,
    ProgressPoint,
    Run,
    RunSettings,
    Sample,
    SampleSummary,
    StageAction,
    Start,
)

from ..curriculum.pacing import Boundaries
from ..errors import ServiceError, needs_token
from ..monitoring import history, kept
from ..store.backend import RECORD, Backend
from ..store.scrubber import Scrubber
from ..store.transaction import Store
from . import starting
from .amendments import adopts_judge, amend
from .description import describe, settled_boundaries
from .expectations import check_reward, trainers_fingerprint
from .pacing import alerts
from .records import DEFAULT_RUN, JudgeIdentity, RunTransaction

MAX_RUNS = 1000


class Runs:
    def __init__(self, backend: Backend, judge: JudgeIdentity) -> None:
        self.store = Store(backend, RunTransaction)
        self.scrubber = Scrubber(backend)
        self.judge = judge

    async def get(self, name: str) -> Run:
        return describe(await self.store.read(name), self.judge)

    async def all(self) -> list[Run]:
        found = [await self.store.read(name) for name in sorted({DEFAULT_RUN, *await self.store.backend.names()})]
        return [describe(run, self.judge) for run in found if run.stored or run.name == DEFAULT_RUN]

    async def put(self, name: str, settings: RunSettings, *, has_token: bool) -> Run:
        async def put(run: RunTransaction) -> Run:
            if starting.configure(run, settings, self.judge):
                if run.stored and not has_token:
                    raise needs_token(f"run {name!r} exists with other settings, and changing them")
                run.save()
            return describe(run, self.judge)

        return await self._create_or_change(name, put)

    async def start(self, name: str, order: Start, *, has_token: bool) -> Run:
        """All of it is one write, so a start that is refused leaves the run and its trainer as they were."""

        async def start(run: RunTransaction) -> Run:
            if not (run.stored and run.record.trainer == order.trainer):
                if await starting.start(run, order, self.judge) and not has_token:
                    raise needs_token(f"run {name!r} exists, and taking it over")
                if order.dry_run:
                    return describe(run, self.judge)
                run.save()
            fingerprint = trainers_fingerprint(run.record, self.judge)
            return describe(run, self.judge).model_copy(update={"fingerprint": fingerprint})

        return await self._create_or_change(name, start)

    async def amend(self, name: str, amendment: Amendment) -> Run:
        async def change(run: RunTransaction) -> Run:
            if not adopts_judge(amendment):
                check_reward(run, self.judge)
            if amend(run.record, amendment, self.judge):
                run.save()
            return describe(run, self.judge)

        return await self.store.update(name, change)

    async def delete(self, name: str) -> None:
        if name not in self.scrubber.unconfirmed or (await self.store.read(name)).stored:  # Or else it is a repeat.
            await self.get(name)  # A misspelt name must not look like private text removed.
            await self.store.backend.delete(name)
            self.scrubber.begin(name)
        await self.scrubber.confirm(name)

    async def steer(self, name: str, order: StageAction) -> Run:
        async def steer(run: RunTransaction) -> Run:
            record = run.record
            if order.action == "advance" and record.boundaries.at_last_stage(record.plan):
                raise ServiceError("invalid_request", f"run {name!r} has already opened its last stage")

            def steered(boundaries: Boundaries) -> Boundaries:
                if order.action == "advance":
                    return boundaries.advanced(record.plan)
                return boundaries.model_copy(update={"held": order.action == "hold"})

            record.boundaries, record.leap = steered(record.boundaries), record.leap and record.leap.changed(steered)
            run.save()
            return describe(run, self.judge)

        return await self.store.update(name, steer)

    async def rewind(self, name: str, step: int, *, has_token: bool) -> Run:
        async def rewind(run: RunTransaction) -> Run:
            if has_token:
                await starting.rewind(run, step)
                run.save()
            elif step or run.record.replies or run.record.used:  # Otherwise there is nothing to forget.
                raise needs_token(f"rewinding run {name!r}")
            return describe(run, self.judge)

        return await self.store.update(name, rewind)

    async def history(self, name: str, start: int, points: int) -> History:
        run = await self.store.read(name)
        boundaries, curves = settled_boundaries(run.record), await history.read_curves(run, start, points)
        return History(
            boundaries=boundaries,
            alerts=alerts(run.record),
            steps=await history.read_steps(run, start, points),
            progress=[each for each in curves if isinstance(each, ProgressPoint)],
            unmeasured=[each for each in curves if not isinstance(each, ProgressPoint)],
        )

    async def samples(self, name: str) -> list[SampleSummary]:
        run = await self.store.read(name)
        return await kept.samples(run, run.record)

    async def sample(self, name: str, number: int) -> Sample:
        run = await self.store.read(name)
        return await kept.sample(run, run.record, number)

    async def _create_or_change(self, name: str, change: Callable[[RunTransaction], Awaitable[Run]]) -> Run:
        dropped_text = False

        async def bounded(run: RunTransaction) -> Run:
            nonlocal dropped_text
            if not run.stored and len(await self.store.backend.names()) >= MAX_RUNS:
                raise ServiceError("invalid_request", f"the store holds {MAX_RUNS} runs, its limit; delete some")
            had_text = bool(run.stored and run.record.judge and run.record.plan.settings.keep_rollouts)
            described = await change(run)
            replaced = RECORD[0] in run.changes.cleared
            dropped_text = (
                had_text and RECORD in run.changes.rows and (replaced or not described.settings.keep_rollouts)
            )
            return described

        described = await self.store.update(name, bounded)
        if dropped_text:
            self.scrubber.begin(name)
        await self.scrubber.confirm(name)
        return described
