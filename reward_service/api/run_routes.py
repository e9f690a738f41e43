"""The routes under `/runs`."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from rcrl_client.schemas import History, Rewind, Run, RunName, RunSettings, Sample, SampleSummary, StageAction

from ..store import history
from ..store.runs import Runs
from .body import LimitedRoute
from .replies import documented

Name = Annotated[RunName, Path(examples=["default"])]


def run_routes(runs: Runs) -> APIRouter:
    router = APIRouter(prefix="/runs", route_class=LimitedRoute, tags=["runs"], responses=documented(404, 422, 503))

    @router.get("")
    async def list_runs() -> list[Run]:
        return await runs.all()

    @router.put("/{run}", responses=documented(409))
    async def put_run(run: Name, settings: RunSettings) -> Run:
        """Create a run, or confirm that it has these settings."""
        return await runs.put(run, settings)

    @router.get("/{run}")
    async def get_run(run: Name) -> Run:
        return await runs.get(run)

    @router.delete("/{run}", status_code=204)
    async def delete_run(run: Name) -> None:
        """Remove a run with its history, replies and rollouts."""
        await runs.delete(run)

    @router.post("/{run}/stage")
    async def steer(run: Name, order: StageAction) -> Run:
        """Hold the run at its stage, release it, or open the next stage at the first unscored step."""
        return await runs.steer(run, order)

    @router.post("/{run}/rewind")
    async def rewind(run: Name, resume: Rewind) -> Run:
        """Resume from a checkpoint: set the group count to its step, and forget later boundaries and history."""
        return await runs.rewind(run, resume.step)

    @router.get("/{run}/history")
    async def get_history(
        run: Name, start: Annotated[int, Query(ge=0)] = 0, points: Annotated[int, Query(ge=2, le=10_000)] = 500
    ) -> History:
        """The progress curve, signs of gaming and alerts, from step `start` on."""
        return await history.read(await runs.store.read(run), start, points)

    @router.get("/{run}/groups")
    async def list_groups(run: Name) -> list[SampleSummary]:
        """The recent groups that the run keeps, newest first."""
        return await history.samples(await runs.store.read(run))

    @router.get("/{run}/groups/{number}")
    async def get_group(run: Name, number: int) -> Sample:
        return await history.sample(await runs.store.read(run), number)

    return router
