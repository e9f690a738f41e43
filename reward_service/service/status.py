"""How the judge and the store are doing."""

from dataclasses import asdict

from rcrl_client.schemas import JudgeActivity, JudgeInfo

from ..errors import ServiceError
from .rewards import RewardService


async def require_ready(service: RewardService) -> None:
    await service.runs.store.backend.ping()
    if not await service.judge.healthy():
        raise ServiceError("judge_unavailable", "the judge's engine is down, hung, or serving another model")


async def judge_info(service: RewardService) -> JudgeInfo:
    judge, activity = service.judge, service.activity
    return JudgeInfo(
        model=judge.model,
        engine=judge.engine,
        **asdict(judge.build),
        probabilities=judge.gives_probabilities,
        guarded=judge.thresholds is not None,
        context_length=judge.context_length,
        overhead_tokens=judge.overhead_tokens,
        progress_model=service.progress_judge.model,
        progress_guarded=service.progress_judge.thresholds is not None,
        activity=JudgeActivity(
            healthy=await judge.healthy(),
            queued_groups=len(service.in_flight),
            groups=activity.totals["groups"],
            verdicts=activity.totals["verdicts"],
            failures=activity.failures["judge_unavailable"],
            verdicts_per_second=activity.verdicts_per_second(),
        ),
    )
