"""Judge an evaluation's rollouts against the same prompt's rollouts from step 0."""

from collections.abc import Sequence

import numpy as np

from rcrl_client.schemas import Progress, RunSettings

from ..curriculum.estimate import interval
from ..curriculum.seeding import digest
from ..curriculum.weights import Active
from ..errors import ServiceError
from ..judge.base import Judge, TooLong
from .lineup import Lineup
from .panel import Panel, wordings
from .round_robin import both_orders

OVERALL = Active("overall", "is of higher quality overall", 1.0)
MAX_ROLLOUTS = 8
REFERENCES_PER_ROLLOUT = 2


def unavailable(settings: RunSettings, step: int, references: Sequence[str]) -> Progress | None:
    """The answer, with its reason, when there is nothing to compare with."""
    if not settings.keep_rollouts:
        return Progress(reason="this run keeps no rollouts, so it has no references")
    if step == 0:
        return Progress(reason="step 0 is the start, which later steps are compared with")
    return None if references else Progress(reason="no rollouts of this prompt were kept at step 0")


async def against_start(
    judge: Judge,
    task: str,
    rollouts: Sequence[str],
    references: Sequence[str],
    criteria: Sequence[Active],
    settings: RunSettings,
) -> Progress:
    """A failure here gives no win rate and says why. It never costs the group its rewards."""
    rollouts = sorted(rollouts, key=digest)[:MAX_ROLLOUTS]
    lineup = Lineup([*rollouts, *references])
    new, old = np.split(lineup.places, [len(rollouts)])
    each = min(REFERENCES_PER_ROLLOUT, len(old))
    first, second = np.repeat(new, each), np.resize(old, len(new) * each)
    size = len(lineup.distinct)
    pairs = [(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True) if a != b and max(a, b) < size]
    asked = [OVERALL, *criteria]
    try:
        case = await judge.prepare(task, lineup.distinct, wordings(asked), paired=True, truncate=settings.truncate)
        panel = Panel(case, asked)
        judged = await both_orders(size, pairs, panel.compare, hard=settings.verdicts == "hard")
    except (ServiceError, TooLong) as error:
        return Progress(reason=f"the progress judge could not compare them: {error}")
    overall, *by_criterion = lineup.wins(judged)[:, first, second].mean(axis=1).tolist()
    return Progress(
        win_rate=overall,
        # Comparisons that share a rollout are not independent, so the smaller side sets the sample size.
        interval=interval([overall] * min(len(new), len(old))),
        criteria={criterion.name: rate for criterion, rate in zip(criteria, by_criterion, strict=True)},
        verdicts=panel.usage(0).verdicts,
    )
