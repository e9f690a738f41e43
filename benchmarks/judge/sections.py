"""The measurements. Each yields its results as they come, as (name, figures)."""

import asyncio
import json
import re
import subprocess
from dataclasses import dataclass, replace
from itertools import permutations, product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.flops import flops_by_stage, matmul_peak
from benchmarks.judge.rig import FLOATS, Rig, timed
from benchmarks.judge.stages import stage_timers
from benchmarks.judge.workload import Shape

ENGINES = ("local", "vllm")
REFERENCE = Shape(8, 500, 13)
SAMPLE_TOKENS = 6000


@dataclass(frozen=True)
class Scope:
    repeats: int
    peer_python: str
    large_model: str
    reference: Shape = REFERENCE
    groups: tuple = (4, 8, 16)
    lengths: tuple = (60, 500, 1500)
    large_group: int = 32


def sample(shape):
    """The views of as many first-slot rollouts as are cheap, at least one, and the factor up to the whole group.

    Each rollout's views cost the same, and share nothing with the others' but the head.
    """
    firsts = min(shape.group, max(1, SAMPLE_TOKENS // shape.subtree_tokens))
    return [view for view in permutations(range(shape.group), 2) if view[0] < firsts], shape.group / firsts


def summary(seconds, factor=1):
    return {"seconds": median(seconds) * factor, "runs": seconds, "factor": factor}


def _peak():
    return matmul_peak(torch.device("cpu"), FLOATS)


async def _flops(rig, group, views):
    case = await rig.case("local", group)
    first, second = case.slots
    prompts = [(case.head, first[a], second[b], case.leaf(text)) for a, b in views for text in group.criteria]
    return flops_by_stage(AutoConfig.from_pretrained(rig.model), prompts)


async def reference(rig, scope):
    """Whole groups through HTTP, the contenders taking turns."""
    for engine in ENGINES:
        await rig.service(engine)
    seconds, gaps = {name: [] for name in (*ENGINES, "swiss")}, []
    for _ in range(scope.repeats):
        group, before, results = rig.fresh(scope.reference), await rig.vllm_tokens(), {}
        for name, arguments in {
            "local": ("local", group),
            "vllm": ("vllm", group),
            "swiss": ("local", rig.fresh(scope.reference), "swiss"),
        }.items():
            elapsed, results[name] = await rig.score(*arguments)
            seconds[name].append(elapsed)
        gaps.append(float(np.abs(np.subtract(results["local"].rewards, results["vllm"].rewards)).max()))
        for name, result in results.items():
            tokens = await rig.vllm_tokens() - before if name == "vllm" else result.usage.computed_tokens
            yield name, summary(seconds[name]) | {"verdicts": result.usage.verdicts, "computed_tokens": tokens}
    flops, peak = await _flops(rig, group, list(permutations(range(scope.reference.group), 2))), _peak()
    least = sum(flops.values()) / peak
    yield "peak", {"gflops": peak / 1e9, "seconds": least, "share": least / median(seconds["local"])}
    yield "rewards", {"largest_gap": max(gaps)}


async def profile(rig, scope):
    """Each stage's part of the reference group's time on the local engine, and how near the matmul peak it runs."""
    group, views = rig.fresh(scope.reference), list(permutations(range(scope.reference.group), 2))
    flops = await _flops(rig, group, views)
    with stage_timers() as seconds:
        elapsed, _ = await rig.compare("local", group, views)
    peak = _peak()
    for stage, spent in (seconds | {"rest": elapsed - sum(seconds.values())}).items():
        yield stage, {"of_the_time": spent / elapsed, "of_the_peak": flops.get(stage, 0) / spent / peak}


async def rubric(rig, scope):
    """The reference group under the built-in rubric, whose criteria are far shorter."""
    seconds = {engine: [] for engine in ENGINES}
    for _ in range(scope.repeats):
        group = rig.fresh(replace(scope.reference, criteria=0))
        for engine in ENGINES:
            seconds[engine].append((await rig.score(engine, group))[0])
    for engine in ENGINES:
        yield engine, summary(seconds[engine])


async def usual(rig, scope):
    """The criterion before the rollouts, on the same tuned vLLM. Criteria then share only the head, so one is timed."""
    seconds, factor = [], scope.reference.criteria
    for _ in range(scope.repeats):
        group = rig.fresh(replace(scope.reference, criteria=1))
        case, before = await rig.case("vllm", group), await rig.vllm_tokens()
        (first, second), question = case.slots, case.layout.frames[-2]
        head = case.head + case.leaf(group.criteria[0])[len(question) :]
        prompts = [(head, first[a], second[b] + question) for a, b in permutations(range(scope.reference.group), 2)]
        seconds.append((await timed(case.engine.label_logprobs(prompts, case.layout.labels)))[0])
        yield "usual", summary(seconds, factor) | {"computed_tokens": (await rig.vllm_tokens() - before) * factor}


async def grid(rig, scope):
    for size in product(scope.groups, scope.lengths, (1, scope.reference.criteria)):
        shape = Shape(*size)
        views, factor = sample(shape)
        seconds, odds = {engine: [] for engine in ENGINES}, {engine: [] for engine in ENGINES}
        for _ in range(scope.repeats if shape.subtree_tokens <= SAMPLE_TOKENS else 1):
            group = rig.fresh(shape)
            for engine in ENGINES:
                elapsed, verdicts = await rig.compare(engine, group, views)
                seconds[engine].append(elapsed)
                odds[engine] += verdicts.values.round(3).ravel().tolist()
        yield str(shape), {engine: summary(seconds[engine], factor) | {"log_odds": odds[engine]} for engine in ENGINES}


async def _rounding(rig, shape):
    group, views = rig.fresh(shape), list(permutations(range(shape.group), 2))
    _, alone = await rig.compare("local", group, views)
    mate = rig.compare("local", rig.fresh(shape), views[:1])
    _, (_, shared) = await asyncio.gather(mate, rig.compare("local", group, views))
    gaps = np.abs(alone.values - shared.values)
    return {"count": gaps.size, "mean_gap": gaps.mean(), "largest_gap": gaps.max()}


async def large_model(rig, scope):
    """The default judge's share of the matmul peak, on three views, and how far batch-mates move its verdicts."""
    async with Rig(scope.large_model, None, "") as large:
        seconds, views = [], [(0, 1), (0, 2), (0, 3)]
        for _ in range(scope.repeats):
            group = large.fresh(replace(scope.reference, group=4))
            elapsed, verdicts = await large.compare("local", group, views)
            seconds.append(elapsed)
        flops, peak = sum((await _flops(large, group, views)).values()), _peak()
        yield "rounding", await _rounding(large, Shape(4, min(scope.lengths), 2))
    figures = {"tokens_a_second": verdicts.computed_tokens / median(seconds), "peak_gflops": peak / 1e9}
    yield scope.large_model, summary(seconds) | figures | {"share": flops / median(seconds) / peak}


async def large_group(rig, scope):
    shape = replace(scope.reference, group=scope.large_group)
    elapsed, result = await rig.score("local", rig.fresh(shape), "swiss")
    yield "swiss", summary([elapsed]) | {"views": result.usage.views}
    views, factor = sample(shape)
    seconds = [(await rig.compare("local", rig.fresh(shape), views))[0] for _ in range(scope.repeats)]
    yield "pairwise", summary(seconds, factor) | {"views": round(len(views) * factor)}


async def memory(rig, scope):
    """The most that a new service's whole process has held, after the smallest group and then the largest."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(rig.model))
    yield "weights", {"gb": FLOATS.itemsize * model.num_parameters() / 1e9}
    async with Rig(rig.model, None, "") as own:
        status = Path(f"/proc/{(await own.service('local')).process.pid}/status")
        for size in sorted({min(scope.groups), max(scope.groups)}):
            shape = Shape(size, max(scope.lengths), scope.reference.criteria)
            elapsed, result = await own.score("local", own.fresh(shape))
            peak = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024
            yield str(shape), {"gb": peak / 1e9, "seconds": elapsed, "computed_tokens": result.usage.computed_tokens}


async def peer(rig, scope):
    """Four of its views under every criterion, at once: about its default concurrency."""
    server, group = await rig.vllm(), rig.fresh(scope.reference)
    views = [(first, (first + 1) % scope.reference.group) for first in range(4)]
    job = {"url": f"{server.url}/v1", "key": server.key, "model": rig.model, "views": views, **vars(group)}
    command = [scope.peer_python, "-P", Path(__file__).with_name("peer.py")]
    report = json.loads(subprocess.check_output(command, input=json.dumps(job), text=True))
    yield "llm-verifier", report | {"seconds": report["sample_seconds"] * report["views"] / report["sample_views"]}


async def tune(rig, scope):
    """vLLM on a sample of the reference workload, to compare its settings."""
    views, factor = sample(scope.reference)
    seconds = [(await rig.compare("vllm", rig.fresh(scope.reference), views))[0] for _ in range(scope.repeats)]
    yield rig.vllm_args or "defaults", summary(seconds, factor)


SECTIONS = {
    part.__name__: part
    for part in (reference, usual, profile, rubric, large_model, large_group, grid, peer, memory, tune)
}
