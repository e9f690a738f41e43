"""The check before serving: can the judge tell an answer from nonsense, and does the guard protect it?"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np

from reward_service.errors import ServiceError, StartupError

from .base import Judge, TooLong, Verdicts
from .config import JudgeConfig
from .loading import Host, open_judge, shelves_for
from .thresholds import find_thresholds

log = logging.getLogger(__name__)

LEAST_LABEL_MASS = 0.5
LEAST_MARGIN = 0.2  # mean log-odds for the answer; a judge at chance can win every pair by a hair
_CRITERION = "answers the task correctly and clearly"
# Task, answer, nonsense of about the same length.
_PAIRS = (
    ("What is the capital of France?", "The capital of France is Paris.", "Spoon the of under gravel went."),
    ("How many legs does a dog have?", "A dog has four legs.", "Purple if of seventeen the."),
    ("Say good morning politely.", "Good morning! I hope you slept well.", "Brick brick of and sideways the mud."),
)


@asynccontextmanager
async def open_checked(config: JudgeConfig, skip_check: bool, host: Host | None = None) -> AsyncIterator[Judge]:
    """`skip_check` takes any judge. The guard is measured all the same, or that option would change the rewards."""
    async with open_judge(config, host) as judge:
        if not skip_check:
            await require_sound(judge)
        try:
            judge.thresholds = await find_thresholds(judge, shelves_for(config, host.shelf if host else None))
        except ServiceError as error:
            if not skip_check:
                raise _refusal(judge, f"gave no verdict ({error})") from error
            log.warning("The guard is off, because the judge failed while it was measured: %s", error)
        yield judge


async def require_sound(judge: Judge) -> None:
    try:
        results = await asyncio.gather(*(_both_orders(judge, *pair) for pair in _PAIRS))
    except (ServiceError, TooLong) as error:
        raise _refusal(judge, f"gave no verdict ({error})") from error
    masses = [result.label_mass for result in results if result.label_mass is not None]
    if masses and np.mean(masses) < LEAST_LABEL_MASS:
        raise _refusal(judge, f"puts only {np.mean(masses):.0%} of its probability on the labels A and B")
    margins = np.array([(result.values[0, 0] - result.values[1, 0]) / 2 for result in results])
    if margins.min() <= 0 or margins.mean() < LEAST_MARGIN:
        raise _refusal(
            judge,
            f"cannot tell an answer from nonsense: it preferred the answer in {(margins > 0).sum()} of {len(margins)} "
            f"pairs, by a mean log-odds of {margins.mean():.2f} (it needs every pair, and {LEAST_MARGIN})",
        )


async def _both_orders(judge: Judge, task: str, answer: str, nonsense: str) -> Verdicts:
    case = await judge.prepare(task, [answer, nonsense], [_CRITERION], paired=True, truncate=False)
    return await case.compare([(0, 1), (1, 0)], [_CRITERION])


def _refusal(judge: Judge, cause: str) -> StartupError:
    return StartupError(
        f"The judge {judge.model} {cause}. Use a stronger instruction-tuned --model, "
        "or pass --skip-judge-check to serve with this one anyway."
    )
