"""A probe's win rate against the same prompt's rollouts from step 0."""

from collections.abc import Awaitable, Callable

from rcrl_client.intervals import interval
from rcrl_client.schemas import Progress, RunSettings

from ..errors import ServiceError, unexpected
from ..scoring.group import ScoredGroup
from ..scoring.versus import Versus
from ..store.transaction import Transaction
from .kept import references


async def against_start(
    versus: Versus, scored: ScoredGroup, settings: RunSettings, read_run: Callable[[], Awaitable[Transaction]]
) -> Progress:
    """Any failure gives no win rate, and says why."""
    if not settings.keep_rollouts:
        return Progress(reason="this run keeps no rollouts, so it has no references")
    if scored.result.step == 0:
        return Progress(reason="step 0 is the start, which later steps are compared with")
    try:
        start = await references(await read_run(), scored)
        if not start.rollouts:
            return Progress(reason="no rollouts of this prompt were kept at step 0")
        rates = await versus.win_rates(scored, start.rollouts, settings, flattened=not start.typed)
        return Progress(
            win_rate=rates.overall,
            interval=interval([rates.overall] * rates.sample_size),
            criteria=rates.criteria,
            verdicts=rates.verdicts,
        )
    except Exception as error:
        cause = error if isinstance(error, ServiceError) else unexpected(error)
        return Progress(reason=f"the progress judge could not compare them: {cause}")
