"""A seeded simulation of adaptive pacing against fixed stage lengths, through the service's own boundaries and rule.

Each criterion adds to overall quality until its own peak, between steps 30 and 300 of its stage. A rollout's quality
and each verdict have noise of deviation 1, so quality Q beats the start with chance Phi(Q / sqrt 3).
"""

import argparse
import json
from statistics import NormalDist

import numpy as np

from rcrl_client.intervals import standard_error
from rcrl_client.schemas import RunSettings
from reward_service.curriculum.pacing import Boundaries
from reward_service.curriculum.peak import ProbeSummary
from reward_service.curriculum.plan import Plan

# The share of a criterion's gain that is held, against time in units of its peak step. The rule assumes none of them.
SHAPES = {
    "plateau": lambda x: np.sin(np.minimum(x, 1) * np.pi / 2),
    "slow fall": lambda x: x * np.exp(1 - x),
    "steep fall": lambda x: np.maximum(2 * x - x**2, -1),
}
# Criteria, and their mean gain. The first gives about the paper's 74% with n = 100 and a slow fall.
RUBRICS = {"13 small gains": (13, 0.11), "3 large gains": (3, 0.6)}
# Prompts, rollouts for each, and steps between probes.
PROBES = {"12 x 1 / 10": (12, 1, 10), "12 x 2 / 25": (12, 2, 25), "128 x 2 / 10": (128, 2, 10)}
FIXED = (50, 100, 200)


def adaptive_lengths(shape, peaks, gains, probing, rng):
    prompts, each, interval = probing
    # One spare criterion, so that the rule also ends the last real stage.
    rubric = [{"description": f"criterion {number}"} for number in range(len(peaks) + 1)]
    plan = Plan.of(RunSettings(rubric=rubric, pacing="adaptive"))
    references = rng.normal(size=(prompts, 1, each))
    boundaries, probes, step = Boundaries(), [], 0
    while not boundaries.at_last_stage(plan):
        step += interval
        boundaries = boundaries.reaching(plan, step)
        lengths = np.diff([0, *boundaries.starts, step])[: len(peaks)]
        quality = gains[: len(lengths)] @ shape(lengths / peaks[: len(lengths)])
        odds = rng.normal(quality, 1, (prompts, each, 1)) - references + rng.normal(size=(prompts, each, each))
        rates = (1 / (1 + np.exp(-odds))).mean((1, 2))
        probes.append(ProbeSummary(step, rates.mean(), standard_error(rates.tolist())))
        boundaries = boundaries.adapted(plan, probes)
    return np.diff([0, *boundaries.starts])


def simulate(shape, rubric, runs, seed, probings=PROBES):
    """Each schedule's final win rate and number of steps, as [runs, 2]. All meet the same criteria."""
    count, gain = rubric
    results = {}
    for run in range(runs):
        rng = np.random.default_rng([seed, run])
        peaks, gains = 30 * 10 ** rng.random(count), gain * rng.gamma(4, 1 / 4, count)
        schedules = {f"n = {n}": np.full(count, n) for n in FIXED}
        schedules |= {name: adaptive_lengths(shape, peaks, gains, probing, rng) for name, probing in probings.items()}
        for name, lengths in (schedules | {"at each peak": peaks}).items():
            quality = gains @ shape(lengths / peaks)
            results.setdefault(name, []).append((100 * NormalDist().cdf(quality / 3**0.5), lengths.sum()))
    return {name: np.array(rows) for name, rows in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    summary = {}
    for rubric_name, rubric in RUBRICS.items():
        for shape_name, shape in SHAPES.items():
            results = simulate(shape, rubric, options.runs, options.seed)
            row = summary[f"{rubric_name}, {shape_name}"] = {
                name: {
                    "win_rate": round(rows[:, 0].mean(), 1),
                    "steps": round(rows[:, 1].mean()),
                    # Of the difference from n = 100, at 95%.
                    "margin": round(1.96 * (rows - results["n = 100"])[:, 0].std() / options.runs**0.5, 1),
                }
                for name, rows in results.items()
            }
            cells = (f"{name}: {cell['win_rate']} ({cell['steps']})" for name, cell in row.items())
            print(f"{rubric_name}, {shape_name} | {' | '.join(cells)}", flush=True)
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
