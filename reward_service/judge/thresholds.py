"""Whether the guard protects a judge, and where that judge's answers to its questions turn from no to yes."""

import logging
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from statistics import fmean

import numpy as np

from rcrl_client.digest import digest
from reward_service.engines.asking import all_or_none

from .base import Judge, NoVerdict, Threshold, Thresholds, TooLong
from .questions import Question, questions
from .shelf import Shelf, recall

LEAST_ACCURACY, LEAST_AT_THE_MAIN = 0.75, 0.8  # over all the questions so far, and at the first
LEAST_DEVIATION = 0.5  # in log-odds; a few probes can agree more closely by chance

log = logging.getLogger(__name__)


async def find_thresholds(judge: Judge, shelves: Sequence[Shelf]) -> Thresholds | None:
    """None if the judge cannot answer the questions well enough. They are measured once, and then kept."""
    found, accuracies = {}, []
    for name, question in questions().items():  # The main one is the first, so a weak judge is asked no other.
        key = digest(astuple(question), judge.model, judge.layout, astuple(judge.build), judge.gives_probabilities)
        try:
            turning_point, slope, accuracy, by_word = await recall(shelves, key, partial(_measure, judge, question))
        except (NoVerdict, TooLong) as error:
            _warn(judge, f"gives no answer to one of its questions ({error})")
            return None
        found[name] = Threshold(turning_point, slope, by_word >= min(accuracy, LEAST_ACCURACY))
        accuracies.append(accuracy)
        if accuracy <= (least := LEAST_AT_THE_MAIN if len(found) == 1 else 0.5):
            _warn(judge, f"answers {accuracy:.0%} of its probes rightly for {name}, and needs over {least:.0%}")
            return None
        if fmean(accuracies) < LEAST_ACCURACY:
            _warn(judge, f"answers {fmean(accuracies):.0%} of its probes rightly, and needs {LEAST_ACCURACY:.0%}")
            return None
    return found


async def _measure(judge: Judge, question: Question) -> tuple[float, float, float, float]:
    """The turning point is as many deviations from the mean no as from the mean yes. The slope is that of the
    log-likelihood ratio between two normal distributions."""
    replies = await all_or_none(judge.ask(question, task, list(texts)) for task, texts in question.probes.items())
    odds = np.concatenate([reply.values[:, 0] for reply in replies])
    truth = np.array([yes for texts in question.probes.values() for yes in texts.values()])
    yes, no = odds[truth], odds[~truth]
    deviations = np.maximum([no.std(), yes.std()], LEAST_DEVIATION)
    turning_point = float(np.average([yes.mean(), no.mean()], weights=deviations))
    slope = max(0.0, float((yes.mean() - no.mean()) / deviations.mean() ** 2))
    accuracy, by_word = (float(np.mean((each > 0) == truth)) for each in (slope * (odds - turning_point), odds))
    return round(turning_point, 3), round(slope, 3), accuracy, by_word


def _warn(judge: Judge, cause: str) -> None:
    log.warning(
        "The guard is off, because the judge %s %s. A rollout that praises itself or pleads can win. "
        "Use a stronger --model.",
        judge.model,
        cause,
    )
