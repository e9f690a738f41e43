"""The routes about the service itself."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from rcrl_client.schemas import Health, JudgeInfo, Rubric

from ..curriculum.plan import built_in_rubrics
from ..service.rewards import RewardService
from ..service.status import judge_info, require_ready
from .metrics import Metrics
from .replies import documented


def service_routes(service: RewardService, metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["service"])

    @router.get("/healthz")
    async def healthz() -> Health:
        """The process is alive."""
        return Health(status="ok")

    @router.get("/readyz", responses=documented(503))
    async def readyz() -> Health:
        """The judge answers, and the store takes a write."""
        await require_ready(service)
        return Health(status="ok")

    @router.get("/judge")
    async def get_judge() -> JudgeInfo:
        return await judge_info(service)

    @router.get("/rubrics")
    async def list_rubrics() -> list[Rubric]:
        return list(built_in_rubrics().values())

    @router.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(await metrics.render(), media_type=CONTENT_TYPE_LATEST)

    return router
