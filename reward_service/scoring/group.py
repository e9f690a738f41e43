"""The one function that gives a group its rewards."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from rcrl_client.digest import digest
from rcrl_client.schemas import CriterionRewards, Diagnostics, Group, Result, RunSettings

from ..curriculum.step_criteria import StepCriteria
from ..curriculum.weights import ActiveCriterion, wordings
from ..judge.base import Floats, Judge, NoVerdict, TooLong
from ..judge.rollout import Rollout, Task
from ..judge.transcript import readable
from .correlation import correlation
from .distinct import DistinctRollouts
from .reading import read_group
from .rewards import Entrants, Rewards, advantages
from .round_robin import both_orders
from .swiss import swiss
from .tiers import contested, open_pairs, require_scores, tiers_of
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
    started, mode, hard = time.perf_counter(), group.mode or options.mode, options.verdicts == "hard"
    scores, unfinished = group.scores or {}, sorted(set(group.unfinished or ()))
    require_scores(scores, criteria.ever_used)
    task, rollouts = read_group(group, options.reasoning)
    seed = seed_of(task, rollouts, criteria.step)
    active = criteria.active(seed)
    asked = [criterion for criterion in active if not criterion.score]

    must_fit, paired = wordings(criteria.ever_used), mode != "absolute"
    too_long: set[Rollout] = set()
    while True:  # Once, unless some rollouts do not fit the judge. Those then lose, and the rest are judged.
        tiers = tiers_of(rollouts, scores, active, unfinished if options.unfinished == "lose" else (), too_long)
        needed = set(chain(*contested(rollouts, tiers)) if paired else rollouts) - too_long
        distinct = DistinctRollouts(rollouts, needed if must_fit else ())
        entrants, size = Entrants(distinct.places, tiers, scores, active), len(distinct.shown)
        probabilities = judge.gives_probabilities
        try:
            case = await judge.prepare(task, distinct.shown, must_fit, paired=paired, truncate=options.truncate)
            verdicts = CriterionVerdicts(case, asked)
            if not paired:
                rated = await verdicts.rate() if size and asked else np.zeros((size, len(asked)))
                rewards = entrants.rated(np.vstack([rated, np.zeros(len(asked))]).T)
            elif mode == "swiss" and size and asked:
                wins = await swiss(
                    size,
                    np.array([criterion.weight for criterion in asked]),
                    verdicts.compare,
                    probabilities=probabilities,
                    seed=int(seed, 16),
                    rounds=options.swiss_rounds,
                    hard=hard,
                )
                rewards = entrants.compared(distinct.padded(wins))
            else:
                pairs = open_pairs(distinct.places, tiers) if asked else []
                wins = await both_orders(size, pairs, verdicts.compare, hard=hard)
                rewards = entrants.compared(distinct.padded(wins))
            if judge.gives_probabilities == probabilities:
                break
            continue  # Its earlier verdicts were read on another scale. They are kept, so are not paid for again.
        except NoVerdict as error:
            raise error.naming(distinct.positions(error.rollouts)) from None
        except TooLong as error:
            overflow = TooLong(str(error), error.rollouts)  # without the traceback, which holds copies of the text
        too_long |= await LengthCheck(judge, task, must_fit, paired).at_fault(distinct.shown, overflow)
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
        truncated=distinct.positions(case.truncated),
        unfinished=unfinished,
    )
    judged = rewards.by_criterion[[not criterion.score for criterion in active]]
    return ScoredGroup(result, task, rollouts, active, rewards, judged[:, distinct.first_positions()])


def seed_of(task: Task, rollouts: Sequence[Rollout], step: int) -> str:
    """Of each random choice about a group. The order of its rollouts does not matter."""
    return digest(task.text, sorted({rollout.text for rollout in rollouts} - {""}), step)
