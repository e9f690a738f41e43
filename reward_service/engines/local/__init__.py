"""The judge model in this process. Needs only torch, transformers and numpy, and accelerate to load weights."""

from reward_service.engines.local.engine import LocalEngine
from reward_service.engines.local.job import Job

__all__ = ["Job", "LocalEngine"]
