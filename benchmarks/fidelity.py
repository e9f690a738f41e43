"""Views against fidelity: Swiss beside the usual cheap schemes, on recorded FILEs and on simulated judges."""

import argparse
import json
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.tournament import SEEDS, fidelity, load_or_exit, play_swiss, replay
from reward_service.scoring.winners import SURE

SIZES = (8, 16, 32, 64, 128)
ROLLOUTS = 1024  # simulated for each size


def simulate(kind, size, rng, criteria=1):
    """One group's log-odds, as [criteria, first, second].

    It differs from the fitted model on purpose: tails are heavy, taste has cycles, and two of the judges saturate.
    """
    strength = rng.standard_t(5, (criteria, size, 1)) * rng.lognormal(-0.25, 0.3)
    own_bias = rng.normal(0, rng.uniform(0.1, 0.6), (criteria, size, 1))
    style, taste = rng.normal(0, 0.4, (2, criteria, size, 1))
    cycles = style * taste.swapaxes(1, 2)
    row = strength + cycles
    odds = row - row.swapaxes(1, 2) + own_bias + own_bias.swapaxes(1, 2) + rng.normal(0.5, 0.4)
    odds += rng.normal(0, 0.45, odds.shape)
    if kind == "timid":
        return 0.3 * odds
    if kind == "confident":
        return 20 * np.tanh(odds / 3)
    return SURE * np.sign(odds)


async def _raw_wins(judge, views):
    """Each rollout's mean chance over its own views, put in the shape of a table of wins."""
    margin = np.tanh(await judge.compare(views) / 2).T / 2
    first, second = np.eye(judge.size)[np.array(views).T]
    return margin @ (first - second), (first + second).sum(0)


def _as_wins(total, games):
    size = len(games)
    return 0.5 + np.repeat((total / games.clip(1))[:, :, None], size, 2) * (size - 1) / size


async def ring(judge, seed):
    order = np.random.default_rng(seed).permutation(judge.size)
    return _as_wins(*await _raw_wins(judge, list(zip(order, np.roll(order, 1), strict=True))))


async def one_order(judge, seed):
    """All pairs, with each rollout in each slot about equally often."""
    order = np.random.default_rng(seed).permutation(judge.size)
    views = [(order[i], order[j])[:: (-1) ** (i + j)] for i, j in combinations(range(judge.size), 2)]
    return _as_wins(*await _raw_wins(judge, views))


async def raw_swiss(judge, seed):
    """Neighbours in the standings meet, for as many rounds as ours, with no rematch and with slots evened out."""
    order = np.random.default_rng(seed).permutation(judge.size).tolist()
    total, games, lead = np.zeros((judge.criteria, judge.size)), np.zeros(judge.size), np.zeros(judge.size)
    met = set()
    for _ in range((judge.size - 1).bit_length() + 1):
        waiting = sorted(order, key=lambda rollout: (games[rollout], -total[:, rollout].sum()))
        views = []
        while len(waiting) > 1:
            one = waiting.pop(0)
            other = next((other for other in waiting if frozenset((one, other)) not in met), waiting[0])
            waiting.remove(other)
            met.add(frozenset((one, other)))
            views.append((one, other) if lead[one] <= lead[other] else (other, one))
            lead[list(views[-1])] += 1, -1
        won, played = await _raw_wins(judge, views)
        total += won
        games += played
    return _as_wins(total, games)


def compare_schemes(groups, seeds):
    usual = (groups[0].shape[1] - 1).bit_length() + 1
    schemes = {
        "ring": ring,
        "raw-wins Swiss": raw_swiss,
        "all pairs, one order": one_order,
        "Swiss, 2 rounds fewer": partial(play_swiss, rounds=max(2, usual - 2)),
        "Swiss": play_swiss,
        "Swiss, 2 rounds more": partial(play_swiss, rounds=usual + 2),
    }
    return {name: fidelity(groups, scheme, seeds) for name, scheme in schemes.items()}


def rounding(groups):
    """How far advantages move when each log-odds moves as bf16 moves it."""
    rng = np.random.default_rng(0)
    moved = [odds + rng.normal(0, 0.05, odds.shape) for odds in groups]
    shifts = {}
    for verdicts in "soft", "hard":
        for name, rounds in ("swiss", None), ("pairwise", 256):
            scheme = partial(play_swiss, rounds=rounds, hard=verdicts == "hard")
            shift = np.abs(replay(groups, scheme)[1] - replay(moved, scheme)[1])
            shifts[f"{name}, {verdicts}"] = {"mean": round(shift.mean(), 4), "most": round(shift.max(), 4)}
    return shifts


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, len(results), figsize=(12, 4), sharey=True, layout="constrained")
    for panel, (kind, by_size) in zip(panels, results.items(), strict=True):
        for name, marker in ("Swiss", "o"), ("all pairs, one order", "s"), ("raw-wins Swiss", "^"), ("ring", "x"):
            points = [(schemes[name]["views"], schemes[name]["correlation"]) for schemes in by_size.values()]
            panel.plot(*zip(*points, strict=True), marker=marker, label=name)
        panel.set(xscale="log", xlabel="views a group", title=f"simulated {kind} judge", xmargin=0.08)
        panel.grid(alpha=0.3)
    figure.suptitle(f"Along each line, G = {', '.join(map(str, SIZES))}")
    panels[0].set_ylabel("correlation with the round robin")
    panels[0].legend(loc="lower right")
    figure.savefig(path, dpi=100)


def show(title, schemes):
    cells = (f"{name} {result['correlation'] or 0:.3f} ({result['views']:.0f})" for name, result in schemes.items())
    print(f"{title}: {'; '.join(cells)}", flush=True)
    return schemes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE", type=Path)
    parser.add_argument("--plot", metavar="PNG", help="where to draw the simulated judges")
    options = parser.parse_args()
    recorded = {path.name: show(path.name, compare_schemes(load_or_exit(path), SEEDS)) for path in options.files}
    simulated, shifts = {}, {}
    rng = np.random.default_rng(2)
    for kind in "timid", "confident", "winner-only":
        for size in SIZES:
            groups = [simulate(kind, size, rng) for _ in range(ROLLOUTS // size)]
            simulated.setdefault(kind, {})[size] = show(f"{kind}, G = {size}", compare_schemes(groups, range(3)))
            if size == SIZES[0] and kind != "winner-only":
                shifts[kind] = rounding(groups)
    if options.plot:
        plot(simulated, options.plot)
    print(json.dumps({"recorded": recorded, "simulated": simulated, "rounding": shifts}))


if __name__ == "__main__":
    main()
