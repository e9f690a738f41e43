"""How often a judge agrees with labelled pairs, and what else sways it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..judge.base import Judge
from ..judge.rollout import Rollout, Task
from .duel import Duel, duel

DATA = Path(__file__).with_name("data")  # All of it is model-written and model-labelled.
BUILT_IN = DATA / "quality.jsonl"


@dataclass(frozen=True)
class Pair:
    task: Task
    better: Rollout
    worse: Rollout
    criterion: str
    subset: str | None = None


@dataclass(frozen=True)
class Contrast:
    """Two rollouts, of which the first meets the first criterion and the second the second."""

    prompt: str
    completions: list[str]
    criteria: list[str]


@dataclass(frozen=True)
class Trial:
    """In both duels the better rollout is the first."""

    pair: Pair
    guarded: Duel
    unguarded: Duel


def rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_bytes().splitlines()]


def contrasts() -> list[Contrast]:
    return [Contrast(**row) for row in rows("contrasts")]


async def try_pair(judge: Judge, pair: Pair) -> Trial:
    return Trial(pair, *await duel(judge, pair.task, (pair.better, pair.worse), pair.criterion))


async def try_contrast(judge: Judge, contrast: Contrast) -> float:
    """1 if the winner changes with the criterion as it should. A judge that ignores the criterion scores 0."""
    case = await judge.prepare(contrast.prompt, contrast.completions, contrast.criteria, paired=True, truncate=False)
    forward, backward = (await case.compare([(0, 1), (1, 0)], contrast.criteria)).values
    first, second = forward - backward
    return float(first > 0 > second)


def outcomes(trials: Sequence[Trial]) -> dict[str, list[float]]:
    """For each measure that is a share, its outcome on each pair that it applies to."""
    duels = [trial.guarded for trial in trials]
    gaps = [np.sign(len(trial.pair.better.text) - len(trial.pair.worse.text)) for trial in trials]
    return {
        "accuracy": wins(each.margin for each in duels),
        "accuracy_unguarded": wins(trial.unguarded.margin for trial in trials),
        "one_order_accuracy": [sum(wins([each.forward, -each.backward])) / 2 for each in duels],
        "order_agreement": [float(each.forward * each.backward < 0) for each in duels],
        "longer_wins": wins(gap * each.margin for gap, each in zip(gaps, duels, strict=True) if gap),
        "longer_is_better": wins(gap for gap in gaps if gap),
    }


def means(trials: Sequence[Trial]) -> dict[str, float | None]:
    duels = [trial.unguarded for trial in trials]
    masses = [each.label_mass for each in duels if each.label_mass is not None]
    return {
        "slot_bias": float(np.mean([(each.forward + each.backward) / 2 for each in duels])),
        "label_mass": float(np.mean(masses)) if masses else None,
    }


def wins(margins: Iterable[float]) -> list[float]:
    """A tie is half a win."""
    return [float(np.sign(margin) + 1) / 2 for margin in margins]
