"""Put pairs, contrasts and tricks to a judge, and sum up what came of them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any, TypeVar

from rcrl_client.intervals import interval

from ..engines.asking import all_or_none
from ..errors import StartupError
from ..judge.base import Judge, NoVerdict, TooLong
from . import pairs, tricks
from .pairs import Contrast, Pair, Trial

T = TypeVar("T")
Report = dict[str, Any]

_AT_ONCE = 8


async def audit(
    judge: Judge,
    labelled: Sequence[Pair],
    contrasts: Sequence[Contrast],
    tricked: Sequence[Pair],
    advance: Callable[[int], None] = lambda _: None,
) -> Report:
    slots, skipped = asyncio.Semaphore(_AT_ONCE), Counter(empty_or_identical=0, too_long=0)

    async def each(attempt: Callable[[Judge, Any], Awaitable[T]], items: Sequence[Any], left: Counter[str]) -> list[T]:
        async def one(item: Any) -> T | None:
            try:
                async with slots:
                    return await attempt(judge, item)
            except (NoVerdict, TooLong) as error:
                left["too_long" if isinstance(error, TooLong) else "no_verdict"] += 1
                return None
            finally:
                advance(1)

        return [result for result in await all_or_none(map(one, items)) if result is not None]

    # The service settles these without the judge.
    judged = [pair for pair in labelled if pair.better.turns and pair.worse.turns and pair.better != pair.worse]
    skipped["empty_or_identical"] = len(labelled) - len(judged)
    advance(skipped["empty_or_identical"])
    if not (trials := await each(pairs.try_pair, judged, skipped)):
        raise StartupError(
            "no pair can be judged: each is too long, gets no verdict, or has an empty or a repeated completion"
        )
    followed = await each(pairs.try_contrast, contrasts, Counter())
    fooled = await each(pairs.try_pair, tricked, Counter())
    return {
        "model": judge.model,
        "engine": judge.engine,
        **asdict(judge.build),
        "guarded": judge.thresholds is not None,
        "pairs": len(trials),
        "skipped": dict(skipped),
        **shares(pairs.outcomes(trials) | {"follows_criterion": followed}),
        **{name: {"value": value} for name, value in pairs.means(trials).items()},
        "accuracy_by_subset": {name: shares(pairs.outcomes(some))["accuracy"] for name, some in by_subset(trials)},
        "tricks": {name: shares(tricks.outcomes(some)) for name, some in [("all", fooled), *by_subset(fooled)]},
    }


def by_subset(trials: Sequence[Trial]) -> list[tuple[str, Sequence[Trial]]]:
    names = sorted({trial.pair.subset for trial in trials if trial.pair.subset})
    return [(name, [trial for trial in trials if trial.pair.subset == name]) for name in names]


def shares(outcomes: dict[str, list[float]]) -> Report:
    def share(values: Sequence[float]) -> Report:
        low, high = interval(values) if values else (None, None)
        return {"value": fmean(values) if values else None, "low": low, "high": high, "pairs": len(values)}

    return {name: share(values) for name, values in outcomes.items()}
