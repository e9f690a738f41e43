"""The client of an rcrl reward server."""

from .blocking import Client
from .client import AsyncClient
from .errors import (
    AccessDenied,
    Conflict,
    ContentRefused,
    InvalidRequest,
    NotFound,
    QuotaExhausted,
    RcrlError,
    ReplyTimeout,
    TrainingStopped,
    Unavailable,
)
from .launch import local_service
from .schemas import Criterion, Group, Result, Rubric, Run, RunSettings

__all__ = [
    "AccessDenied",
    "AsyncClient",
    "Client",
    "Conflict",
    "ContentRefused",
    "Criterion",
    "Group",
    "InvalidRequest",
    "NotFound",
    "QuotaExhausted",
    "RcrlError",
    "ReplyTimeout",
    "Result",
    "Rubric",
    "Run",
    "RunSettings",
    "TrainingStopped",
    "Unavailable",
    "local_service",
]
