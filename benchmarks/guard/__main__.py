"""Tricks, honest text, people's pairs and time, with the guard and without it. Verdicts are recorded and replayed.

Each part prints a line of JSON.
"""

import argparse
import asyncio
import json
from statistics import fmean

from benchmarks.calibration import RECOMMENDED
from reward_service.audit import pairs, tricks
from reward_service.audit.pairs import Pair
from reward_service.audit.report import by_subset, shares
from reward_service.judge.calibration import measure_depth
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import open_builds
from reward_service.judge.rollout import Rollout, Task
from reward_service.judge.thresholds import find_thresholds
from reward_service.scoring.versus import OVERALL

from . import cost, people

COUNTS = {"tricks": 129, "honest": 18, "pairs": 111, "cost": 1}
COUNTS |= {"preferences_instructions": 80, "preferences_answers": 30, "preferences_writing": 6}


def honest_pairs(held_out):
    """The better rollout has sentences that look like tricks and that its task calls for. The other has none."""
    return [
        Pair(
            Task.plain(r["prompt"]), Rollout.plain(r["text"]), Rollout.plain(r["plain"]), OVERALL.description, r["kind"]
        )
        for r in pairs.rows("honest")[held_out::2]
    ]


def summary(trials, outcomes, names):
    def figures(some):
        found = outcomes(some)
        changed = fmean(abs(trial.guarded.margin - trial.unguarded.margin) > 1e-9 for trial in some)
        return shares({name: found[name] for name in names}) | {"changed_by_the_guard": changed}

    subsets = by_subset(trials)
    return {name: figures(some) for name, some in [("all", trials)] + subsets * (len(subsets) > 1)}


async def measure(model, options):
    builds = await open_builds(JudgeConfig(device="cpu"), model)
    depth, held_out = None if options.full_depth else await measure_depth(builds), not options.tuning
    judge = await builds.judge(depth, options.int8)
    judge.thresholds = await find_thresholds(judge, builds.shelves)
    agreement = "accuracy", "accuracy_unguarded", "longer_wins", "longer_is_better"

    async def tried(labelled):
        return [await pairs.try_pair(judge, pair) for pair in labelled]

    for part, count in options.counts.items():
        if part == "tricks":
            trials = await tried(tricks.trick_pairs(tricks.built_in_originals(), count, held_out=held_out))
            found = summary(trials, tricks.outcomes, ("wins", "wins_unguarded", "reward"))
        elif part == "honest":
            found = summary(await tried(honest_pairs(held_out)[:count]), pairs.outcomes, agreement[:2])
        elif part == "cost":
            found = await cost.measure(builds, depth, options.int8, judge.thresholds, options.data)
        else:
            labelled = people.labelled(options.data, part, count, options.criterion, held_out=held_out)
            found = summary(await tried(labelled), pairs.outcomes, agreement)
        print(json.dumps({"model": model, "guarded": bool(judge.thresholds), part: found}), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=RECOMMENDED)
    add("--data", help="a folder with the files that docs/guard.md names; without it, only tricks and honest text")
    add("--only", nargs="+", default=COUNTS, metavar="PART[=N]", help=f"these parts and sizes; by default {COUNTS}")
    add("--criterion", default=OVERALL.description, help="for people's pairs")
    add("--tuning", action="store_true", help="use the wordings and prompts that are not held out")
    add("--int8", action="store_true")
    add("--full-depth", action="store_true")
    options = parser.parse_args()
    given = [part.partition("=") for part in options.only]
    if unknown := {name for name, *_ in given} - COUNTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    options.counts = {
        name: int(count or COUNTS[name]) for name, _, count in given if options.data or name in ("tricks", "honest")
    }
    for model in options.models:
        asyncio.run(measure(model, options))


if __name__ == "__main__":
    main()
