"""Seconds for one group of 8 rollouts of 500 tokens under the built-in rubric, from a sample of its views."""

from contextlib import aclosing
from dataclasses import replace
from tempfile import TemporaryDirectory

from benchmarks.judge.rig import Rig, timed
from benchmarks.judge.sections import REFERENCE
from benchmarks.judge.workload import Writer
from benchmarks.targets import w8a8
from benchmarks.targets.sameness import CRITERIA
from reward_service.judge.batching import BatchedEngine
from reward_service.judge.token_judge import TokenJudge

GROUP = REFERENCE.group
SWISS_VIEWS = 16


async def seconds(judge, group, views, criteria=CRITERIA):
    """Both engines compute a rollout in the first slot once. So its first view is timed apart from its later ones."""
    case = await judge.prepare(group.task, group.rollouts, criteria, paired=True, truncate=False)
    first, opening = await timed(case.compare([(0, 1)], criteria))
    later, rest = await timed(case.compare([(0, second) for second in range(2, views + 1)], criteria))
    each = later / (views - 1)
    return {
        "pairwise": GROUP * first + GROUP * (GROUP - 2) * each,
        "swiss": GROUP * first + (SWISS_VIEWS - GROUP) * each,
        "timed": [first, later],
        "log_odds": [*opening.values.ravel().round(3), *rest.values.ravel().round(3)],
    }


async def warm(judge, group):
    case = await judge.prepare("Say hello.", [text[:100] for text in group.rollouts], [], paired=True, truncate=False)
    await case.compare([(0, 1)], CRITERIA[:2])


async def measure(builds, ways, options):
    """One after the other, on the same text: two copies of a judge may not fit in memory."""
    builds.unload()
    group, views = Writer(builds.model).group(replace(REFERENCE, criteria=0)), options.views

    async def on_vllm(model):
        async with Rig(model, options.vllm_python, options.vllm_args) as rig:
            judge = await rig.judge("vllm")
            await warm(judge, group)
            return await seconds(judge, group, views) | {"dtype": rig.dtype}

    yield "vllm", await on_vllm(builds.model)
    if options.vllm_int8:
        with TemporaryDirectory() as folder:
            w8a8.write(builds.model, folder)
            yield "vllm_int8", await on_vllm(folder)
    for name, (depth, int8) in ways.items():
        async with aclosing(BatchedEngine(await builds.engine(depth, int8), timeout=600)) as engine:
            judge = TokenJudge(builds.model, "local", builds.tokenizer, engine)
            await warm(judge, group)
            yield name, await seconds(judge, group, views)
        del judge, engine  # or the next model would load beside this one
