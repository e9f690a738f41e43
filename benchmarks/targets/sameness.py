"""Rewards of real groups and pairs, with less arithmetic and with all of it. Verdicts are recorded and replayed."""

import json
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from rcrl_client import Group, RunSettings
from reward_service.curriculum.plan import Plan, built_in_rubrics
from reward_service.curriculum.step_criteria import criteria_at
from reward_service.scoring.group import score_group

CRITERIA = [criterion.description for criterion in built_in_rubrics()["creative_writing"].criteria]
OVERALL = "is the better response overall"
AGENT_CRITERIA = [OVERALL, "follows the policy", "solves the customer's problem", "is polite", "invents nothing"]
SHORT = 700  # characters in a pair and its prompt


@dataclass(frozen=True)
class Sample:
    """The first `count` of a seeded order, so that a larger sample holds a smaller one."""

    files: tuple[str, ...]
    size: int
    mode: str = "pairwise"
    criteria: tuple[str, ...] | None = None  # by default three of the built-in rubric, other ones for each group
    longest: float = np.inf
    reference: bool = False

    def groups(self, folder, count):
        rows = [json.loads(line) for name in self.files for line in Path(folder, name).read_text("utf-8").splitlines()]
        Random(0).shuffle(rows)
        by_prompt = {}
        for row in rows:
            rollouts = (row.get("completions") or [row["chosen"], row["rejected"]])[: self.size]
            rollouts = rollouts[::-1] if row.get("better") else rollouts  # people's choice first
            if len(json.dumps([row["prompt"], rollouts])) <= self.longest:
                by_prompt.setdefault(json.dumps(row["prompt"]) if self.size == 2 else row["id"], (row, rollouts))
        for at, (row, rollouts) in enumerate(list(by_prompt.values())[:count]):
            criteria = self.criteria or [CRITERIA[(3 * at + k) % len(CRITERIA)] for k in range(3)]
            reference = row["reference"] if self.reference else None
            yield Group(
                prompt=row["prompt"], completions=rollouts, criteria=criteria, mode=self.mode, reference=reference
            )


SAMPLES = {
    "pairwise": Sample(("verdicts_smollm.jsonl",), 4),
    "swiss": Sample(("verdicts_smollm.jsonl",), 8, "swiss"),
    "absolute": Sample(("verdicts_smollm.jsonl",), 4, "absolute"),
    "people": Sample(("pairs.jsonl", "preferences_instructions.jsonl"), 2, criteria=(OVERALL,), longest=SHORT // 2),
    "references": Sample(
        ("preferences_answers.jsonl",),
        2,
        criteria=(OVERALL, "is correct", "is complete"),
        longest=SHORT,
        reference=True,
    ),
    "stories": Sample(("stories.jsonl",), 2, criteria=tuple(CRITERIA)),
    "transcripts": Sample(("trajectories.jsonl",), 2, criteria=tuple(AGENT_CRITERIA), longest=18_000),
}


async def rewards(judge, groups):
    plan = Plan.of(RunSettings())
    return [
        (await score_group(judge, group, criteria_at(plan, group.criteria, None), plan.settings)).result
        for group in groups
    ]


def compared(results, exact):
    """A pair has one advantage and its negative, so for pairs each criterion's is a point of its own."""

    def advantages(scored):
        if len(scored[0].rewards) > 2:
            return np.concatenate([result.advantages for result in scored])
        return np.concatenate([np.subtract(c.rewards, 0.5) for result in scored for c in result.criteria])

    ours, whole = advantages(results), advantages(exact)
    return {
        "groups": len(results),
        "r": np.corrcoef(ours, whole)[0, 1],
        "largest_gap": np.abs(ours - whole).max(),
        "first_wins": [sum(result.rewards[0] > 0.5 for result in scored) for scored in (results, exact)],
    }


async def measure(builds, ways, folder, counts):
    groups = {name: list(SAMPLES[name].groups(folder, count)) for name, count in counts.items() if count}
    exact = {name: await rewards(await builds.judge(None, False), each) for name, each in groups.items()}
    for way, build in ways.items():
        if build != (None, False):
            judge = await builds.judge(*build)
            yield way, {name: compared(await rewards(judge, each), exact[name]) for name, each in groups.items()}
