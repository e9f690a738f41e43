"""What the launcher knows and a rollout worker is not told."""

from typing import Any

from pydantic import BaseModel

from ...schemas import Run
from ..preflight import Plan


class Probe(BaseModel):
    prompt: str  # As OpenRLHF renders it.
    label: Any


class Job(BaseModel):
    run: Run  # Workers use its fingerprint and never open the run, so a store that was emptied stops them.
    plan: Plan
    first_step: int
    url: str | None
    options: dict[str, Any]  # Of `Scorer`.
    wrapping: tuple[str, str]  # What the template puts before and after a lone user message.
    probes: list[Probe]
    probe_size: int
    probe_temperature: float
