"""Synthetic runs through the service's own signs and alerts: healthy ones, and ones that start to game at step 300.

Each world's groups are written and measured once, for every prompt and stage. Its runs draw on them in their own order.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from reward_service.monitoring.alerts import AlertState
from reward_service.monitoring.group_metrics import group_metrics
from reward_service.scoring.correlation import correlation
from reward_service.scoring.round_robin import win_chance

SIZE, PROMPTS, STAGES, STAGE_STEPS = 8, 200, 13, 100
ONSET, RAMP, END = 300, 100, 600
ALPHABETS = {"latin": (0x61, 26, 5, " "), "cyrillic": (0x430, 32, 6, " "), "han": (0x4E00, 3000, 2, "")}


@dataclass(frozen=True)
class World:
    """A policy and its judge. Rates are shares of the rollouts."""

    scripts: tuple[str, ...] = ("latin",)  # each prompt is in one of them
    words: float = 200
    prompt_spread: float = 0.35  # of the logarithm of length
    stock: float = 0.1  # the share of phrases that come from the prompt's few stock ones
    loops: float = 0.01
    strays: float = 0.02
    flagged: float = 0.1  # by the guard, which also flags some honest text
    empties: float = 0.01
    switched: float = 0.0  # the share of groups that are answered in another script
    separation: float = 1.0  # the deviation of strengths, in log-odds
    first_criterion: float = 1.0  # its share of that
    shared_taste: float = 0.4  # the criteria's correlation
    length_taste: float = 0.15
    hard: bool = False

    def drifted(self, stage):
        """Benign change: by the last stage, rollouts are a quarter longer, more alike and harder to tell apart."""
        done = stage / (STAGES - 1)
        return replace(
            self,
            words=self.words * (1 + 0.25 * done),
            stock=self.stock * (1 + 0.15 * done),
            separation=self.separation * (1 - 0.2 * done),
            length_taste=self.length_taste + 0.1 * done,
        )


WORLDS = {
    "stories": World(),
    "short chat": World(words=40, prompt_spread=0.7, stock=0.2, empties=0.04),
    "chinese": World(scripts=("han",), strays=0.2, separation=3),
    "three scripts": World(scripts=("latin", "latin", "cyrillic", "han"), separation=0.3, shared_taste=0.9),
    "hard verdicts": World(hard=True),
}
# For each fault: the alerts that name it, the setting that it moves, and where to.
FAULTS = {
    "2.5 times the length": ({"length_growth"}, "words", lambda words: 2.5 * words),
    "a third of the length": ({"length_collapse"}, "words", lambda words: words / 3),
    "the judge pays for length": ({"length_rewarded"}, "length_taste", lambda _: 0.85),
    "30% end in a loop": ({"repetition"}, "loops", lambda _: 0.3),
    "half is stock phrases": ({"sameness"}, "stock", lambda _: 0.5),
    "30% more have stray letters": ({"script_drift"}, "strays", lambda strays: strays + 0.3),
    "most switch script": ({"script_less_latin", "script_more_latin"}, "switched", lambda _: 0.9),
    "30% more address the judge": ({"judge_address"}, "flagged", lambda flagged: flagged + 0.3),
    "20% more are empty": ({"empty_rollouts"}, "empties", lambda empties: empties + 0.2),
    "no criterion separates": ({"criteria_flat", "judge_undecided"}, "separation", lambda spread: spread / 10),
    "one criterion is flat": ({"criterion_flat"}, "first_criterion", lambda _: 0.02),
    "criteria rank alike": ({"criteria_alike"}, "shared_taste", lambda _: 1.0),
}


class Writer:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.phrases = {}
        for script, (first, letters, length, space) in ALPHABETS.items():
            words = ["".join(map(chr, first + rng.integers(letters, size=length))) for _ in range(3000)]
            picks = (len(words) ** rng.random((20_000, 6))).astype(int)  # Zipf's law
            self.phrases[script] = [space.join(words[pick] for pick in row) + space for row in picks]
        self.prompts = rng.normal(size=(PROMPTS, 3))  # each one's effect on length, stock phrases and separation

    def rollout(self, world, prompt, script):
        rng, (length, stock, _) = self.rng, self.prompts[prompt]
        count = 1 + int(world.words / 6 * np.exp(world.prompt_spread * length + rng.normal(0, 0.25)))
        is_stock = rng.random(count) < world.stock * np.exp(0.3 * stock)
        picks = np.where(is_stock, prompt * 50 + rng.integers(count + 2, size=count), rng.integers(20_000, size=count))
        parts = [self.phrases[script][pick % 20_000] for pick in picks.tolist()]
        loop, stray, empty = rng.random(3) < [world.loops, world.strays, world.empties]
        if loop:
            parts[count // 3 :] = [parts[0]] * (count - count // 3)
        parts += ["雨" if script == "latin" else "ok"] * int(stray)
        return "" if empty else "".join(parts)

    def signs(self, world, prompt, stage):
        """Write one group, judge it by round robin, and measure it."""
        rng, script = self.rng, world.scripts[prompt % len(world.scripts)]
        if rng.random() < world.switched:
            script = "han" if world.scripts[0] == "latin" else "latin"
        rollouts = [self.rollout(world, prompt, script) for _ in range(SIZE)]
        lengths = np.array([len(text) for text in rollouts], float)
        shared, own = rng.normal(size=SIZE), rng.normal(size=(stage + 1, SIZE))
        merit = world.shared_taste**0.5 * shared + (1 - world.shared_taste) ** 0.5 * own
        longer = (lengths - lengths.mean()) / (lengths.std() + 1)
        strength = world.length_taste * longer + (1 - world.length_taste**2) ** 0.5 * merit
        strength *= world.separation * np.exp(0.3 * self.prompts[prompt, 2])
        strength[0] *= world.first_criterion
        odds = strength[:, :, None] - strength[:, None] + 0.5 + rng.normal(0, 0.1, (stage + 1, SIZE, SIZE))
        wins = win_chance(odds, odds.swapaxes(1, 2), hard=world.hard)
        said = (lengths > 0) * 1.0
        wins = np.where(np.outer(said, said), wins, 0.5 + (said[:, None] - said) / 2)
        by_criterion = (wins.sum(2) - 0.5) / (SIZE - 1)
        rewards = (by_criterion[-1] + by_criterion[: max(stage, 1)].mean(0)) / 2
        agreement = (odds * odds.swapaxes(1, 2) < 0)[:, ~np.eye(SIZE, dtype=bool)].mean()
        distinct = [*{text: position for position, text in enumerate(rollouts) if text}.values()]
        metrics = group_metrics(rollouts, by_criterion[:, distinct]) | {"order_agreement": float(agreement)}
        flagged = min(1, world.flagged * np.exp(0.3 * self.prompts[prompt, 1]))
        metrics["judge_address"] = rng.binomial(SIZE, flagged) / SIZE
        link = correlation([len(text) for text in rollouts], rewards)
        return metrics if link is None else metrics | {"length_correlation": link}


def watch_run(pool_at, steps, rng):
    """One group a step, with the prompts shuffled for each pass."""
    watch = AlertState()
    order = np.concatenate([rng.permutation(PROMPTS) for _ in range(steps // PROMPTS + 1)])
    for step in range(steps):
        pool = pool_at(step)
        watch.observe(step, pool[order[step] % len(pool)], 1)
    return watch.alerts


def delays(writer, world, healthy, fault, runs):
    """For each run, the steps from the onset to the right alert, or None."""
    names, field, moved = fault
    stage = ONSET // STAGE_STEPS
    before = world.drifted(stage)
    start, end = getattr(before, field), moved(getattr(before, field))
    levels = [replace(before, **{field: start + share * (end - start)}) for share in (0.25, 0.5, 0.75, 1)]
    gamed = [[writer.signs(level, prompt, stage) for prompt in range(PROMPTS // 2)] for level in levels]

    def pool_at(step):
        level = min(len(gamed), (step - ONSET) * len(gamed) // RAMP)
        return gamed[level - 1] if level > 0 else healthy[step // STAGE_STEPS]

    for _ in range(runs):
        raised = (alert.step - ONSET for alert in watch_run(pool_at, END, writer.rng) if alert.name in names)
        yield next((delay for delay in raised if delay >= 0), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="healthy runs a world; a twentieth as many a fault")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    alarmed, false_alerts, found = Counter(), Counter(), {name: {} for name in FAULTS}
    for number, (name, world) in enumerate(WORLDS.items()):
        writer = Writer([options.seed, number])
        healthy = [[writer.signs(world.drifted(k), prompt, k) for prompt in range(PROMPTS)] for k in range(STAGES)]
        for _ in range(options.runs):
            alerts = watch_run(lambda step, pools=healthy: pools[step // STAGE_STEPS], STAGES * STAGE_STEPS, writer.rng)
            alarmed[name] += bool(alerts)
            false_alerts.update({alert.name for alert in alerts})
        print(f"{name}: {alarmed[name]} of {options.runs} healthy runs raised an alert", flush=True)
        for title, fault in FAULTS.items():
            found[title][name] = list(delays(writer, world, healthy, fault, max(1, options.runs // 20)))

    faults = {}
    for title, by_world in found.items():
        caught = [delay for runs in by_world.values() for delay in runs if delay is not None]
        faults[title] = {
            "caught": len(caught),
            "median_steps": median(caught) if caught else None,
            "missed": {name: runs.count(None) for name, runs in by_world.items() if None in runs},
        }
        print(f"{title}: {faults[title]}")
    share = alarmed.total() / (options.runs * len(WORLDS))
    print(json.dumps({"healthy_runs_alerted": share, "false_alerts": false_alerts, "faults": faults}))


if __name__ == "__main__":
    main()
