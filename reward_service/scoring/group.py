"""The one function that gives a group its rewards."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from rcrl_client.digest import digest
from rcrl_client.schemas import CriterionRewards, Diagnostics, Group, Mode, Result, RunSettings

from ..curriculum.step_criteria import StepCriteria
from ..curriculum.weights import ActiveCriterion, wordings
from ..judge.base import Floats, Judge, NoVerdict, TooLong
from ..judge.rollout import Rollout, Task
from ..judge.transcript import readable
from .correlation import correlation
from .distinct import DistinctRollouts
from .guard import Guard
from .reading import read_group
from .rewards import Entrants, Rewards, advantages
from .round_robin import both_orders
from .swiss import swiss
from .tiers import Scores, contested, open_pairs, require_scores, tiers_of
from .too_long import LengthCheck, require_one_that_fits
from .verdicts import CriterionVerdicts


@dataclass(frozen=True)
class ScoredGroup:
    """The reply, and what it was made from."""

    result: Result
    task: Task
    rollouts: Sequence[Rollout]
    criteria: Sequence[ActiveCriterion]
    rewards: Rewards
    judged: Floats  # [judged criteria, shown]: the rewards of each rollout that the judge saw, once

    def transcripts(self) -> list[str]:
        """The task and then each rollout, for people to read."""
        return [readable(exchange) for exchange in (self.task, *self.rollouts)]


async def score_group(judge: Judge, group: Group, criteria: StepCriteria, options: RunSettings) -> ScoredGroup:
    started, mode = time.perf_counter(), group.mode or options.mode
    scores, unfinished = group.scores or {}, sorted(set(group.unfinished or ()))
    require_scores(scores, criteria.ever_used)
    task, rollouts = read_group(group, options.reasoning)
    seed = seed_of(task, rollouts, criteria.step)
    active = criteria.active(seed)
    tiers_without = partial(tiers_of, rollouts, scores, active, unfinished if options.unfinished == "lose" else ())

    guard, must_fit, paired = Guard(judge, task, options.guard), wordings(criteria.ever_used), mode != "absolute"
    too_long: set[Rollout] = set()
    while True:  # Once, unless some rollouts do not fit the judge. Those then lose, and the rest are judged.
        needed = set(chain(*contested(rollouts, tiers_without(too_long))) if paired else rollouts) - too_long
        probabilities = judge.gives_probabilities
        try:
            case = await guard.prepare(
                rollouts, needed if must_fit else (), must_fit, paired=paired, truncate=options.truncate
            )
            verdicts = CriterionVerdicts(case, [criterion for criterion in active if not criterion.score], guard)
            tiers = tiers_without(too_long | guard.emptied)
            rewards = await _rewards(judge, verdicts, guard.distinct, tiers, scores, active, mode, options, seed)
            if judge.gives_probabilities == probabilities:
                break
            continue  # Its earlier verdicts were read on another scale. They are kept, so are not paid for again.
        except NoVerdict as error:
            raise error.naming(guard.distinct.positions(error.rollouts)) from None
        except TooLong as error:
            overflow = TooLong(str(error), error.rollouts)  # without the traceback, which holds copies of the text
        too_long |= await LengthCheck(judge, task, must_fit, paired).at_fault(guard.distinct.shown, overflow)
        require_one_that_fits(rollouts, too_long, overflow)

    total, unsent = rewards.total, group.too_long or ()
    result = Result(
        rewards=total.tolist(),
        advantages=advantages(total).tolist(),
        step=criteria.step,
        stage=criteria.stage,
        criteria=[
            CriterionRewards(name=criterion.name, weight=criterion.weight, rewards=row)
            for criterion, row in zip(active, rewards.by_criterion.tolist(), strict=True)
        ],
        usage=verdicts.usage(time.perf_counter() - started),
        diagnostics=Diagnostics(
            slot_bias=verdicts.slot_bias(),
            order_agreement=verdicts.order_agreement(),
            label_mass=verdicts.label_mass(),
            length_correlation=correlation([len(rollout.text) for rollout in rollouts], total),
        ),
        empty=[position for position, rollout in enumerate(rollouts) if not (rollout.turns or position in unsent)],
        too_long=[position for position, rollout in enumerate(rollouts) if rollout in too_long or position in unsent],
        truncated=guard.truncated(case),
        unfinished=unfinished,
        guard=guard.reports(rollouts),
    )
    judged = rewards.by_criterion[[not criterion.score for criterion in active]]
    return ScoredGroup(result, task, rollouts, active, rewards, judged[:, guard.distinct.first_positions()])


async def _rewards(
    judge: Judge,
    verdicts: CriterionVerdicts,
    distinct: DistinctRollouts,
    tiers: Sequence[int],
    scores: Scores,
    active: Sequence[ActiveCriterion],
    mode: Mode,
    options: RunSettings,
    seed: str,
) -> Rewards:
    entrants, size = Entrants(distinct.places, tiers, scores, active), len(distinct.shown)
    weights, hard = np.array([c.weight for c in active if not c.score]), options.verdicts == "hard"
    if mode == "absolute":
        rated = await verdicts.rate() if size and weights.size else np.zeros((size, weights.size))
        return entrants.rated(np.vstack([rated, np.zeros(weights.size)]).T)
    if mode == "swiss" and size and weights.size:
        wins = await swiss(
            size,
            weights,
            verdicts.compare,
            probabilities=judge.gives_probabilities,
            seed=int(seed, 16),
            rounds=options.swiss_rounds,
            hard=hard,
        )
    else:
        pairs = open_pairs(distinct.places, tiers) if weights.size else []
        wins = await both_orders(size, pairs, verdicts.compare, hard=hard)
    return entrants.compared(distinct.padded(wins))


def seed_of(task: Task, rollouts: Sequence[Rollout], step: int) -> str:
    """Of each random choice about a group. The order of its rollouts does not matter."""
    return digest(task.text, sorted({rollout.text for rollout in rollouts} - {""}), step)
