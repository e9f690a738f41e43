"""The four measures, from rollouts and verdicts to the figures of a report."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from rcrl_client import Result
from rcrl_client.adapters.rollouts import SampledRollout, spoken

from .cache import Cache
from .draws import Sampling
from .grading import items_met
from .judging import JudgingRun
from .models import Model
from .sampling import draw
from .statistics import Floats, elo_ratings, gain, healthbench_score, mean_over_prompts

Report = dict[str, Any]
Texts = list[list[str]]  # [prompts, samples]


@dataclass
class Study:
    """The prompts and settings of one evaluation, and what it has noticed about its rollouts."""

    rows: list[dict[str, Any]]
    sampling: Sampling
    cache: Cache
    rollouts: dict[str, Report] = field(default_factory=dict)  # by model
    truncated_groups: int = 0

    def draw(self, model: Model, count: int) -> Texts:
        drawn = draw(model, [row["prompt"] for row in self.rows], count, self.sampling, self.cache)
        flat = [rollout for group in drawn for rollout in group]
        self.rollouts[model.name] = {
            "mean_tokens": float(np.mean([rollout.tokens for rollout in flat])),
            "unfinished": float(np.mean([not rollout.finished for rollout in flat])),
        }
        return [[rollout.text for rollout in group] for group in drawn]

    def score(
        self, judge: JudgingRun, label: str, groups: Sequence[tuple[int, list[str]]], **fields: Any
    ) -> list[Result]:
        """Score rollouts, given with their prompt's position, under `fields["criteria"]` or else the prompt's own."""
        results = judge.score(label, [(p, _group(self.rows[p], texts) | fields) for p, texts in groups], self.cache)
        self.truncated_groups += sum(bool(result.truncated) for result in results)
        return results

    def duels(self, judge: JudgingRun, criterion: str, sides: Sequence[tuple[Texts, Texts]]) -> Floats:
        """How often each first side beats its second, sample against sample: [prompts, sides, samples]."""
        groups = [
            (position, list(pair))
            for position in range(len(self.rows))
            for first, second in sides
            for pair in zip(first[position], second[position], strict=True)
        ]
        results = self.score(judge, "Judging", groups, criteria=[{"description": criterion}])
        return np.reshape([result.rewards[0] for result in results], (len(self.rows), len(sides), -1))


def win_rate(study: Study, judge: JudgingRun, base: Model, model: Model, samples: int, criterion: str) -> Report:
    # The base goes first, as it does for Elo, so that the two share their verdicts.
    wins = study.duels(judge, criterion, [(study.draw(base, samples), study.draw(model, samples))])
    by_prompt = 1 - wins.mean((1, 2))
    return {
        "model": model.name,
        "base": base.name,
        "win_rate": asdict(mean_over_prompts(by_prompt)),
        "elo": asdict(elo_ratings(wins, 2)[1]),
        "by_prompt": by_prompt.tolist(),
    }


def elo(study: Study, judge: JudgingRun, models: Sequence[Model], samples: int, criterion: str) -> Report:
    """A round robin of `models`, of which the first is the base."""
    wins = study.duels(judge, criterion, list(combinations([study.draw(model, samples) for model in models], 2)))
    entries = [
        {"model": model.name, "step": model.step, "elo": asdict(rating)}
        for model, rating in zip(models, elo_ratings(wins, len(models)), strict=True)
    ]
    for pair, entry in enumerate(entries[1:]):  # The base's pairs come first.
        entry["win_rate"] = asdict(mean_over_prompts(1 - wins[:, pair].mean(1)))
    return {"base": models[0].name, "models": entries}


def gap(
    study: Study,
    judge: JudgingRun,
    picker: JudgingRun,
    model: Model,
    sizes: Sequence[int],
    samples: int,
    criterion: str,
) -> Report:
    """For each N, how often the picker's best of N draws beats single draws that it never saw."""
    drawn = study.draw(model, samples + max(sizes))
    singles = [texts[:samples] for texts in drawn]
    sides = []
    for size in sizes:
        pools = [texts[samples : samples + size] for texts in drawn]
        results = study.score(
            picker, f"Picking 1 of {size}", [*enumerate(pools)], criteria=[{"description": criterion}]
        )
        picks = [[pool[np.argmax(result.rewards)]] * samples for pool, result in zip(pools, results, strict=True)]
        sides.append((picks, singles))
    by_size = study.duels(judge, criterion, sides).mean(2).T
    entries = [{"n": n, "win_rate": asdict(mean_over_prompts(wins))} for n, wins in zip(sizes, by_size, strict=True)]
    return {"model": model.name, "picker": picker.model, "sizes": entries}


def healthbench(study: Study, judge: JudgingRun, models: Sequence[Model], samples: int) -> Report:
    """Each model's score, and its gain over the first."""
    entries: list[Report] = []
    for model in models:
        results = study.score(judge, f"Grading {model.name}", [*enumerate(study.draw(model, samples))], mode="absolute")
        scores = np.array([_example_score(row, result) for row, result in zip(study.rows, results, strict=True)])
        score = mean_over_prompts(scores).clipped(0, 1)
        entry = {"model": model.name, "score": asdict(score), "by_prompt": scores.tolist()}
        if entries:
            entry["gain"] = asdict(gain(entries[0]["by_prompt"], scores))
            start = entries[0]["score"]["value"]
            entry["relative_gain"] = score.value / start - 1 if start else None
        entries.append(entry)
    return {"models": entries}


def _group(row: dict[str, Any], texts: list[str]) -> dict[str, Any]:
    return row | {"completions": [SampledRollout([spoken(text)]).completion("tagged", row["prompt"]) for text in texts]}


def _example_score(row: dict[str, Any], result: Result) -> float:
    points = [item["weight"] for item in row["criteria"]]
    met = [items_met(row["criteria"], result, rollout) for rollout in range(len(result.rewards))]
    return float(np.mean([healthbench_score(points, of_rollout) for of_rollout in met]))
