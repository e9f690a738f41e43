"""Replay recorded verdicts through Swiss, and compare its advantages with the round robin's.

Each line of FILE has `verdicts`: a matrix a criterion, whose [i][j] is the chance that i wins when shown before j.
"""

import argparse
import asyncio
import json
from functools import partial
from statistics import fmean

import numpy as np

from rcrl_client.jsonl import read_lines
from rcrl_client.schemas.limits import MAX_ROLLOUTS
from reward_service.scoring.correlation import correlation
from reward_service.scoring.round_robin import round_robin
from reward_service.scoring.swiss import swiss
from reward_service.scoring.winners import SURE

SEEDS = range(5)


def load(path):
    """Each group's log-odds, as [criteria, first, second]."""
    groups = []
    for number, row in read_lines(path):
        if isinstance(row, ValueError):
            raise row
        if not isinstance(verdicts := row.get("verdicts"), dict) or not verdicts:
            raise ValueError(f"line {number} needs `verdicts`, an object with a matrix for each criterion")
        try:
            chances = np.array(list(verdicts.values()), float)
        except (TypeError, ValueError):
            chances = np.empty(0)
        if chances.ndim != 3 or not 2 <= chances.shape[1] == chances.shape[2] <= MAX_ROLLOUTS:
            raise ValueError(f"line {number}: `verdicts` must be G x G numbers, with one G from 2 to {MAX_ROLLOUTS}")
        chances[:, np.eye(chances.shape[1], dtype=bool)] = 0.5
        if not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError(f"line {number}: each verdict off the diagonal must be a number from 0 to 1")
        chances = chances.clip(0.05, 0.95)
        groups.append(np.log(chances / (1 - chances)))
    if not groups:
        raise ValueError("it holds no groups")
    return groups


class Recording:
    """Stands in for the judge, and keeps the batches of views that it is asked for."""

    def __init__(self, odds):
        self.odds = odds
        self.criteria, self.size, _ = odds.shape
        self.batches = []
        # A file with nothing but wins, losses and ties is of a judge that gave no probabilities.
        self.gives_probabilities = not np.isin(np.abs(odds).round(6), [0, round(SURE, 6)]).all()

    @property
    def views(self):
        return [view for batch in self.batches for view in batch]

    async def compare(self, views):
        self.batches.append(list(views))
        first, second = np.array(views).T
        return self.odds[:, first, second].T


async def play_swiss(judge, seed, rounds=None, hard=False):
    weights = np.full(judge.criteria, 1 / judge.criteria)
    return await swiss(
        judge.size, weights, judge.compare, probabilities=judge.gives_probabilities, seed=seed, rounds=rounds, hard=hard
    )


async def play_round_robin(judge, seed, hard=False):
    return await round_robin(judge.size, judge.compare, hard=hard)


def replay(groups, scheme, seed=0):
    """The mean number of views, and all groups' advantages. `scheme` gives wins as [criteria, i, j]."""
    judges = [Recording(odds) for odds in groups]

    async def play():
        return [await scheme(judge, seed * len(judges) + number) for number, judge in enumerate(judges)]

    advantages = [(wins.mean(0) - 0.5).sum(1) / (wins.shape[1] - 1) for wins in asyncio.run(play())]
    return fmean(len(judge.views) for judge in judges), np.concatenate(advantages)


def fidelity(groups, scheme, seeds=SEEDS):
    _, exact = replay(groups, play_round_robin)
    runs = [replay(groups, scheme, seed) for seed in seeds]
    links = [correlation(advantages, exact) for _, advantages in runs]
    return {"views": fmean(views for views, _ in runs), "correlation": None if None in links else fmean(links)}


def load_or_exit(path):
    try:
        return load(path)
    except (OSError, ValueError) as error:
        raise SystemExit(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--rounds", type=int, help="as the run setting swiss_rounds")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 2:
        parser.error("--rounds must be at least 2")
    print(json.dumps(fidelity(load_or_exit(options.file), partial(play_swiss, rounds=options.rounds))))


if __name__ == "__main__":
    main()
