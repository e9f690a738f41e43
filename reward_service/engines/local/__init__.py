"""The judge model in this process. Needs only torch, transformers and numpy."""

from reward_service.engines.local.engine import LocalEngine
from reward_service.engines.local.hardware import pick_device
from reward_service.engines.local.job import Job

__all__ = ["Job", "LocalEngine", "pick_device"]
