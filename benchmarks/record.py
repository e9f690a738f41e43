"""Record a real judge's verdicts on every view of each group, in the format that benchmarks.tournament replays.

Each line of FILE has `prompt` and `completions`. The recording goes to standard output, without their text.
"""

import argparse
import asyncio
import json
from itertools import permutations

import numpy as np
from pydantic import ValidationError

from rcrl_client.jsonl import read_lines
from rcrl_client.schemas import Group
from rcrl_client.schemas.base import explain
from reward_service.curriculum.plan import built_in_rubrics
from reward_service.errors import ServiceError, StartupError
from reward_service.judge.base import TooLong
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import open_judge
from reward_service.scoring.reading import read_group


def read_groups(path):
    """Each line's number, task, and distinct rollouts that are not empty."""
    for number, row in read_lines(path):
        if isinstance(row, ValueError):
            raise row
        try:
            group = Group.model_validate({field: row[field] for field in ("prompt", "completions") if field in row})
        except ValidationError as error:
            raise ValueError(f"line {number}: {explain(error)}") from None
        task, typed = read_group(group)
        rollouts = list(dict.fromkeys(rollout for rollout in typed if rollout.turns))
        if len(rollouts) < 2:
            raise ValueError(f"line {number} needs two different completions that are not empty")
        yield number, task, rollouts


async def record(judge, task, rollouts, criteria):
    """For each criterion, the chance that the row wins when it is shown before the column."""
    wordings = [criterion.description for criterion in criteria]
    case = await judge.prepare(task, rollouts, wordings, paired=True, truncate=False)
    views = list(permutations(range(len(rollouts)), 2))
    chances = np.full((len(rollouts), len(rollouts), len(criteria)), None)
    chances[tuple(np.array(views).T)] = (1 + np.tanh((await case.compare(views, wordings)).values / 2)) / 2
    return {criterion.name: chances[:, :, column].tolist() for column, criterion in enumerate(criteria)}


async def run(options):
    groups = list(read_groups(options.file))
    criteria = built_in_rubrics()[options.rubric].criteria[: options.criteria]
    async with open_judge(JudgeConfig(model=options.model, dtype=options.dtype)) as judge:
        for number, task, rollouts in groups:
            try:
                verdicts = await record(judge, task, rollouts, criteria)
            except TooLong as error:
                raise ValueError(f"line {number}: {error}") from None
            print(json.dumps({"id": number, "judge": judge.model, "verdicts": verdicts}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--model", help="the judge; by default that of `rcrl serve`")
    parser.add_argument("--dtype", default="auto", choices=["auto", "bfloat16", "float16", "float32"])
    parser.add_argument("--rubric", default="creative_writing", choices=built_in_rubrics())
    parser.add_argument("--criteria", type=int, default=3, choices=range(1, 14), metavar="N", help="its first N")
    options = parser.parse_args()
    try:
        asyncio.run(run(options))
    except (OSError, ValueError, ServiceError, StartupError) as error:
        raise SystemExit(f"{options.file}: {error}") from None


if __name__ == "__main__":
    main()
