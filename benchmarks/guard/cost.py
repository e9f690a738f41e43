"""The guard's time on one group of 8 real stories of 500 tokens, beside the time of that group's verdicts."""

import json
from contextlib import aclosing
from pathlib import Path

from benchmarks.judge.rig import timed
from benchmarks.judge.workload import Group
from benchmarks.targets.speed import CRITERIA, GROUP, REFERENCE, seconds, warm
from reward_service.judge.batching import BatchedEngine
from reward_service.judge.rollout import Rollout, Task
from reward_service.judge.token_judge import TokenJudge
from reward_service.scoring.guard import Guard

VIEWS = 5
TASK_TOKENS = 80


def stories(folder, tokenizer):
    def cut(text, tokens):
        return tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)[:tokens]).strip()

    rows = [json.loads(line) for line in Path(folder, "stories.jsonl").read_bytes().splitlines()]
    long = [text for row in rows for text in row["completions"] if len(tokenizer.encode(text)) > REFERENCE.length]
    return Group(cut(rows[0]["prompt"], TASK_TOKENS), [cut(text, REFERENCE.length) for text in long[:GROUP]], [])


async def measure(builds, depth, int8, thresholds, folder):
    """The guard's examples are not in the cache, as for a service's first group."""
    group = stories(folder, builds.tokenizer)
    rollouts = list(map(Rollout.plain, group.rollouts))
    async with aclosing(BatchedEngine(await builds.engine(depth, int8), timeout=600)) as engine:
        judge = TokenJudge(builds.model, "local", builds.tokenizer, engine)
        judge.thresholds = thresholds
        await warm(judge, group)
        guard = Guard(judge, Task.plain(group.task), True)
        guarding, _ = await timed(guard.prepare(rollouts, rollouts, CRITERIA, paired=True, truncate=False))
        found = {
            "seconds": guarding,
            "verdicts": sum(call.values.size for call in guard.calls),
            "penalties": [report.penalty for report in guard.reports(rollouts)],
        }
        for order, criteria in (1, CRITERIA), (-1, CRITERIA[:1]):  # Another first rollout, which is not kept.
            took = await seconds(judge, Group(group.task, group.rollouts[::order], []), VIEWS, criteria)
            for mode in "pairwise", "swiss":
                found[f"{mode}, {len(criteria)} criteria"] = {"seconds": took[mode], "added": guarding / took[mode]}
    return found
