"""How much of its arithmetic a judge can leave out, and still give the verdicts of the whole model."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from .base import Floats, Judge
from .builds import Builds
from .rollout import Rollout, Task

log = logging.getLogger(__name__)

# Model-written pairs of rollouts that are close in quality. Between a good one and a bad one, any depth would agree.
PAIRS = Path(__file__).with_name("pairs") / "calibration.jsonl"
KINDS = ("pairwise", "reference", "absolute", "transcript")  # of prompt, the cheapest first
LARGEST_ERROR, SCALES = 0.14, (0.9, 1.1)  # an error of 0.14 leaves a correlation of 0.99
# Beside a near tie any error is large. So the few pairs of a kind count as at least this part of the usual margin.
LEAST_SIZE = 0.5
STEPS, FIRST_STEP, LOWEST_STEP = 18, 10, 6  # depths are tried in eighteenths of the layers


@dataclass(frozen=True)
class _ClosePair:
    kinds: list[str]
    prompt: str
    rollouts: tuple[Rollout | str, Rollout | str]
    criteria: list[str]
    reference: str = ""


@dataclass(frozen=True)
class Agreement:
    """Of one build's margins with those of the whole model. A margin has no natural sign, so neither is centred."""

    error: float  # as a part of the margins' size
    scale: float

    @classmethod
    def of(cls, margins: Floats, exact: Floats, least_size: float = 0) -> "Agreement":
        size = max(_size(exact), 1e-6)
        return cls(_size(margins - exact) / max(size, least_size), float(np.mean(margins * exact)) / size**2)

    @property
    def passes(self) -> bool:
        return self.error <= LARGEST_ERROR and SCALES[0] <= self.scale <= SCALES[1]


def _size(margins: Floats) -> float:
    return float(np.sqrt(np.mean(margins**2)))


async def measure_depth(builds: Builds) -> int | None:
    """One step above the lowest of an unbroken run of depths that pass. None for full depth."""
    layers, _ = await builds.limits()
    if not layers:
        return None
    depths = sorted({round(layers * step / STEPS) for step in range(LOWEST_STEP, STEPS)} - {0, layers})
    first = round(layers * FIRST_STEP / STEPS)
    passed: list[int] = []
    for depth in reversed([depth for depth in depths if depth <= first]):
        if not await passes(builds, depth, int8=False):
            break
        passed.insert(0, depth)
    for depth in [depth for depth in depths if depth > first]:
        if len(passed) < 2:
            passed = [*passed, depth] if await passes(builds, depth, int8=False) else []
    return passed[1] if len(passed) > 1 else None


async def passes(builds: Builds, depth: int | None, *, int8: bool) -> bool:
    """Whether this build agrees with the whole model in floats, on every kind of prompt."""
    if int8:  # all the floats first, since a change of type loads the model again
        for kind in KINDS:
            await margins(await builds.judge(None, False), kind)
    for kind in KINDS:
        if not (await agreement(builds, depth, int8, kind)).passes:
            return False
    return True


async def agreement(builds: Builds, depth: int | None, int8: bool, kind: str) -> Agreement:
    whole = await builds.judge(None, False)
    usual = await margins(whole, "absolute" if kind == "absolute" else "pairwise")
    exact = await margins(whole, kind)
    found = Agreement.of(await margins(await builds.judge(depth, int8), kind), exact, LEAST_SIZE * _size(usual))
    log.debug("depth %s, int8 %s, %s prompts: error %.3f, scale %.3f", depth, int8, kind, found.error, found.scale)
    return found


async def margins(judge: Judge, kind: str) -> Floats:
    """How far the first rollout of each pair is ahead of the second, under each criterion."""
    pairs = map(TypeAdapter(_ClosePair).validate_json, PAIRS.read_bytes().splitlines())
    return np.concatenate([await _margins(judge, pair, kind != "absolute") for pair in pairs if kind in pair.kinds])


async def _margins(judge: Judge, pair: _ClosePair, paired: bool) -> Floats:
    task, criteria = Task(Task.plain(pair.prompt).turns, pair.reference), pair.criteria
    case = await judge.prepare(task, pair.rollouts, criteria, paired=paired, truncate=True)
    first, second = (await (case.compare([(0, 1), (1, 0)], criteria) if paired else case.rate(criteria))).values
    margin: Floats = first - second
    return margin
