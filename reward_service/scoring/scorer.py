"""The path of one group."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext

import numpy as np
import structlog

from rcrl_client.schemas import CriterionRewards, Diagnostics, Group, Result, Stage

from ..curriculum.seeding import digest
from ..curriculum.weights import ever_used, for_group, weigh
from ..errors import ServiceError, unexpected
from ..judge.base import Judge, TooLong
from ..store.history import Observation
from ..store.ledger import Claim, Ledger
from ..store.runs import Runs
from . import progress, signs
from .activity import Activity
from .flights import Flights, Outcome
from .lineup import Lineup
from .panel import Panel, wordings
from .rewards import advantages, play
from .text import rollout_text, task_text

# Enough to fill the judge's batches. The others wait as plain text.
ACTIVE_GROUPS = 64
# The judge holds several copies of an active group's text, so a larger group counts as several.
CHARS_PER_GROUP = 256 * 2**10

log = structlog.get_logger()


class Scorer:
    def __init__(self, judge: Judge, progress_judge: Judge, runs: Runs, *, max_queued: int, grace: float) -> None:
        self.judge = judge
        self.progress_judge = progress_judge
        self.runs = runs
        self.activity = Activity()
        self.flights = Flights(self._attempt, max_queued, grace)
        self._ledger = Ledger(runs)
        self._active = asyncio.Semaphore(ACTIVE_GROUPS)
        self._next_active = asyncio.Lock()
        self._in_order = asyncio.Lock()

    async def score(self, groups: Sequence[Group]) -> list[Outcome]:
        """A result or an error for each group. No group's failure touches another's."""
        found = await asyncio.gather(*map(self._look_up, groups))
        judged = iter(await self.flights.run([claim for claim in found if isinstance(claim, Claim)]))
        return [next(judged) if isinstance(each, Claim) else each for each in found]

    async def _look_up(self, group: Group) -> Claim | Outcome:
        try:
            return await self._ledger.look_up(group)
        except Exception as error:
            return self._failure(group, error)

    async def _attempt(self, claim: Claim) -> Outcome:
        try:
            async with self._turn(claim), AsyncExitStack() as unless_scored:
                unless_scored.push_async_callback(self._ledger.withdraw, claim)
                with self.activity.working():
                    result = await self._score(claim)
                unless_scored.pop_all()
                return result
        except Exception as error:
            return self._failure(claim.group, error)

    def _failure(self, group: Group, error: Exception) -> ServiceError:
        failure = error if isinstance(error, ServiceError) else unexpected(error)
        self.activity.failures[failure.code] += 1
        log.warning("group failed", run=group.run, code=failure.code, message=failure.message)
        return ServiceError(failure.code, failure.message)  # without the traceback, which holds the group

    @asynccontextmanager
    async def _turn(self, claim: Claim) -> AsyncIterator[None]:
        async with AsyncExitStack() as places:
            async with self._next_active:  # Two groups with half of their places each would wait for ever.
                for _ in range(min(ACTIVE_GROUPS, 1 + claim.size // CHARS_PER_GROUP)):
                    await places.enter_async_context(self._active)
            yield

    async def _score(self, claim: Claim) -> Result:
        group, plan, settings, started = claim.group, claim.plan, claim.plan.settings, time.perf_counter()
        mode = group.mode or settings.mode
        task = task_text(group.prompt, settings.reasoning)
        lineup = Lineup([rollout_text(completion, settings.reasoning) for completion in group.completions])
        own = weigh(group.criteria) if group.criteria else None
        # Groups that are counted get their steps in the order in which they came.
        async with self._in_order if group.step is None else nullcontext():
            with _naming_long_rollouts(lineup):
                case = await self.judge.prepare(
                    task,
                    lineup.distinct if len(lineup.distinct) > 1 or mode == "absolute" else [],
                    wordings(own or ever_used(plan)),
                    paired=mode != "absolute",
                    truncate=settings.truncate,
                )
            ticket = await self._ledger.admit(claim)
        if ticket.reply:
            return ticket.reply

        seed = digest(task, lineup.distinct, ticket.step)
        criteria = own or for_group(plan, ticket.stage, ticket.step, seed)
        panel = Panel(case, criteria)
        with _naming_long_rollouts(lineup):  # A chat server only says so now.
            rewards = await play(mode, lineup, panel, np.array([c.weight for c in criteria]), settings, int(seed, 16))
        total = rewards.total
        measured = signs.measure(lineup.rollouts, total, rewards.by_criterion)
        result = Result(
            rewards=total.tolist(),
            advantages=advantages(total).tolist(),
            step=ticket.step,
            stage=Stage(index=0, count=1) if own else Stage(index=ticket.stage, count=plan.stage_count),
            criteria=[
                CriterionRewards(name=criterion.name, weight=criterion.weight, rewards=row)
                for criterion, row in zip(criteria, rewards.by_criterion.tolist(), strict=True)
            ],
            usage=panel.usage(time.perf_counter() - started),
            diagnostics=Diagnostics(
                slot_bias=panel.slot_bias(),
                order_agreement=panel.order_agreement(),
                label_mass=panel.label_mass(),
                length_correlation=measured.get("length_correlation"),
            ),
            empty=lineup.positions([len(lineup.distinct)]),
            truncated=lineup.positions(case.truncated),
        )

        if group.split == "eval":
            references = await self._ledger.references(group.run, task)
            result.progress = progress.unavailable(settings, ticket.step, references) or await progress.against_start(
                self.progress_judge, task, lineup.rollouts, references, criteria, settings
            )
        self.activity.add(result)
        measured |= result.diagnostics.model_dump(exclude_none=True)
        seen = Observation(group.split, task, lineup.rollouts, measured, rewards.matrix, self.progress_judge.model)
        return await self._ledger.settle(claim, result, seen)


@contextmanager
def _naming_long_rollouts(lineup: Lineup) -> Iterator[None]:
    try:
        yield
    except TooLong as error:
        fields = ", ".join(f"completions[{position}]" for position in lineup.positions(error.rollouts)[:8])
        raise ServiceError(
            "rollout_too_long",
            f"{fields or 'prompt and completions'}: {error}. "
            "Shorten them, use a judge with a longer context, or set the run's `truncate`",
        ) from None
