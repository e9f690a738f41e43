"""Each criterion of the `tiny` recipe, measured without the judge."""

import re

import numpy as np

from rcrl_trainer.evaluation.statistics import mean_over_prompts

PATTERNS = {"once": r"^\W*once upon a time\b", "town": r"\b(town|village|hamlet)s?\b"}


def meets(criterion, text):
    return bool(re.search(PATTERNS[criterion], text, re.IGNORECASE))


def share(criterion, rollouts_by_prompt):
    """The share of rollouts that meet the criterion, with a 95% interval clustered by prompt."""
    return estimate([np.mean([meets(criterion, text) for text in texts]) for texts in rollouts_by_prompt])


def estimate(rates):
    mean = mean_over_prompts(rates)
    return {"share": mean.value, "low": mean.interval[0], "high": mean.interval[1]}


def above(one, other):
    """Whether one share's whole interval lies above the other's."""
    return one["low"] > other["high"]


def findings(curves, boundary, end):
    """`curves` is {criterion: {step: share}}, in curriculum order. `boundary` is the step that opens stage two."""
    first, second = curves.values()
    return {
        "first_rose": above(first[boundary], first[0]),
        "second_rose": above(second[end], second[boundary]) and above(second[end], second[0]),
        "first_held": above(first[end], first[0]) and not above(first[boundary], first[end]),
    }


def any_rise(curves, boundary, end):
    """Whether either measure rose over either stage or the whole run."""
    spans = [(0, boundary), (boundary, end), (0, end)]
    return any(above(curve[later], curve[earlier]) for curve in curves.values() for earlier, later in spans)
