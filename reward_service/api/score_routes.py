"""The routes that return rewards."""

import asyncio
from collections.abc import Sequence

from fastapi import APIRouter, Request
from starlette.requests import ClientDisconnect

from rcrl_client.schemas import Failure, Group, Groups, Result, Results

from ..errors import ServiceError
from ..service.in_flight import Outcome
from ..service.rewards import RewardService
from .body import LimitedRoute
from .replies import documented


def score_routes(service: RewardService) -> APIRouter:
    router = APIRouter(route_class=LimitedRoute, tags=["rewards"], responses=documented(413, 422, 429))

    async def while_connected(request: Request, groups: Sequence[Group]) -> list[Outcome]:
        # The body has been read, so the only message left is the client's leaving.
        scoring, leaving = asyncio.ensure_future(service.score(groups)), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([scoring, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not scoring.done():
                raise ClientDisconnect
            return scoring.result()
        finally:
            scoring.cancel()
            leaving.cancel()

    @router.post("/score_group", responses=documented(402, 404, 409, 503))
    async def score_group(group: Group, request: Request) -> Result:
        """One reward for each rollout of a group."""
        [outcome] = await while_connected(request, [group])
        if isinstance(outcome, ServiceError):
            raise ServiceError(outcome.code, outcome.message)  # a copy, as retries may share the outcome
        return outcome

    @router.post("/score_groups")
    async def score_groups(batch: Groups, request: Request) -> Results:
        """A result or an error for each group, in order."""
        outcomes = await while_connected(request, [group for group in batch.groups if isinstance(group, Group)])
        scored = (outcome.failure() if isinstance(outcome, ServiceError) else outcome for outcome in outcomes)
        return Results(results=[group if isinstance(group, Failure) else next(scored) for group in batch.groups])

    return router
