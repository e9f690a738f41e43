"""A probe's win rate against the same prompt's rollouts from step 0."""

from collections.abc import Awaitable, Callable

from rcrl_client.intervals import interval
from rcrl_client.schemas import LeftOut, Progress, RunSettings

from ..errors import ServiceError, unexpected
from ..scoring.versus import Probe, Versus
from ..store.transaction import Transaction
from .kept import REFERENCE_PROMPTS, references


async def against_start(
    versus: Versus,
    probe: Probe,
    settings: RunSettings,
    read_run: Callable[[], Awaitable[Transaction]],
    *,
    recorded: bool,
) -> Progress:
    """Any failure gives no win rate, and says why."""
    if not settings.keep_rollouts:
        return Progress(reason="this run keeps no rollouts, so it has no references")
    if probe.step == 0 and recorded:
        return Progress(reason="step 0 is the start, which later steps are compared with")
    try:
        start = await references(await read_run(), probe)
        if not start.rollouts:
            reason = f"it was not sent then, or came after the {REFERENCE_PROMPTS} prompts that a run has room for"
            return Progress(
                reason=f"no rollouts of this prompt were kept at step 0: {reason}", left_out="no_references"
            )
        rates = await versus.win_rates(probe, start.rollouts, settings, flattened=not start.typed)
        return Progress(
            win_rate=rates.overall,
            interval=interval([rates.overall] * rates.sample_size),
            criteria=rates.criteria,
            verdicts=rates.verdicts,
        )
    except Exception as error:
        cause = error if isinstance(error, ServiceError) else unexpected(error)
        lasting: LeftOut = "too_long" if cause.code == "rollout_too_long" else "refused"
        left_out = lasting if cause.status == 422 else "judge_failed"
        return Progress(reason=f"the progress judge could not compare them: {cause}", left_out=left_out)
