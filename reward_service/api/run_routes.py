"""The routes under `/runs`."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from rcrl_client.schemas import (
    Amendment,
    History,
    Rewind,
    Run,
    RunName,
    RunSettings,
    Sample,
    SampleSummary,
    StageAction,
    Start,
)

from ..runs.runs import Runs
from .access import HasToken
from .body import LimitedRoute
from .replies import documented

Name = Annotated[RunName, Path(examples=["default"])]


def run_routes(runs: Runs) -> APIRouter:
    router = APIRouter(prefix="/runs", route_class=LimitedRoute, tags=["runs"], responses=documented(404, 422, 503))

    @router.get("")
    async def list_runs() -> list[Run]:
        return await runs.all()

    @router.put("/{run}", responses=documented(409))
    async def put_run(run: Name, settings: RunSettings, has_token: HasToken) -> Run:
        """Create a run, or confirm that it has these settings."""
        return await runs.put(run, settings, has_token=has_token)

    @router.post("/{run}/start", responses=documented(409))
    async def start_run(run: Name, order: Start, has_token: HasToken) -> Run:
        """Create or confirm a run, set it to a step, and become its one trainer, whose fingerprint this returns."""
        return await runs.start(run, order, has_token=has_token)

    @router.patch("/{run}", responses=documented(409))
    async def amend_run(run: Name, amendment: Amendment) -> Run:
        """Change a run's reward on purpose. It keeps its place, references and history, and gets a new fingerprint."""
        return await runs.amend(run, amendment)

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
    async def rewind(run: Name, resume: Rewind, has_token: HasToken) -> Run:
        """Resume from a checkpoint: set the group count to its step, and forget later boundaries and history."""
        return await runs.rewind(run, resume.step, has_token=has_token)

    @router.get("/{run}/history")
    async def get_history(
        run: Name, start: Annotated[int, Query(ge=0)] = 0, points: Annotated[int, Query(ge=2, le=10_000)] = 500
    ) -> History:
        """The progress curve, signs of gaming and alerts, from step `start` on."""
        return await runs.history(run, start, points)

    @router.get("/{run}/groups")
    async def list_groups(run: Name) -> list[SampleSummary]:
        """The recent groups that the run keeps, newest first."""
        return await runs.samples(run)

    @router.get("/{run}/groups/{number}")
    async def get_group(run: Name, number: int) -> Sample:
        return await runs.sample(run, number)

    return router
