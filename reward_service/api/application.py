"""The routes, assembled."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from ..service.rewards import RewardService
from . import dashboard
from .access import Access
from .gate import Gate
from .metrics import Metrics
from .replies import documented, handle_failures
from .run_routes import run_routes
from .score_routes import score_routes
from .service_routes import service_routes


def create_api(service: RewardService, access: Access) -> FastAPI:
    app = FastAPI(
        title="rcrl",
        version=version("rcrl"),
        summary="Rewards for groups of rollouts, from a frozen judge under a growing rubric.",
        redoc_url=None,
        responses=documented(401) if access.given else documented(401, 403),
        # The gate checks the token; this only gives /docs its Authorize button.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
    )
    app.state.access, app.state.held_bytes = access, 0
    metrics = Metrics(service)
    for router in score_routes(service), run_routes(service.runs), service_routes(service, metrics), dashboard.router:
        app.include_router(router)
    handle_failures(app)
    app.add_middleware(Gate, access=access, metrics=metrics)
    return app
