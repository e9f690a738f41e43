"""Time a real judge beside a tuned vLLM, compare its rewards with the whole model's, and print one table."""

import argparse
import asyncio
import json
from pathlib import Path

import torch

from benchmarks.calibration import RECOMMENDED
from benchmarks.judge.rig import add_vllm_options
from benchmarks.targets import sameness, speed
from reward_service.engines.local.hardware import wants_int8
from reward_service.judge.calibration import measure_depth, passes
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import open_builds

COUNTS = {"pairwise": 8, "swiss": 4, "absolute": 8, "people": 100, "references": 10, "stories": 2, "transcripts": 1}


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=RECOMMENDED)
    add("--data", type=Path, help="a folder with the files that docs/performance.md names; without it, only speed")
    add("--count", nargs="+", default=[], metavar="SAMPLE=N", help=f"groups in a sample; by default {COUNTS}")
    add("--views", type=int, choices=range(2, 8), default=7, help="how many views to time")
    add("--vllm-int8", action="store_true", help="also time vLLM on an int8 copy of the model")
    add("--no-speed", action="store_true")
    add("--output", type=Path, help="a JSON file, rewritten after each result; what else it holds is kept")
    add_vllm_options(parser)
    options = parser.parse_args()
    options.counts = COUNTS | {name: int(count) for name, _, count in (each.partition("=") for each in options.count)}
    if unknown := options.counts.keys() - COUNTS.keys():
        parser.error(f"there is no sample {unknown.pop()!r}")
    return options


async def measure(model, options, found, save):
    builds = await open_builds(JudgeConfig(device="cpu"), model)
    depth, (layers, _) = await measure_depth(builds), await builds.limits()
    ways = {"full": (None, False), "depth": (depth, False), "int8": (depth, True)}
    in_int8 = wants_int8(torch.device("cpu")) and await passes(builds, depth, int8=True)
    found |= {"depth": depth or layers, "layers": layers, "default": "int8" if in_int8 else "depth"}
    parts = {}
    if not options.no_speed:
        parts["speed"] = speed.measure(builds, ways, options)
    if options.data:
        parts["sameness"] = sameness.measure(builds, ways, options.data, options.counts)
    for part, results in parts.items():
        async for way, figures in results:
            found.setdefault(part, {})[way] = figures
            save()


def table(model, found):
    timings, default, depth = found.get("speed", {}), found["default"], f"depth {found['depth']} of {found['layers']}"
    rows = [
        (f"vLLM, tuned, in {timings.get('vllm', {}).get('dtype', 'floats')}", "vllm", "pairwise", "yes"),
        *[("vLLM, tuned, in its own int8", "vllm_int8", "pairwise", "no")] * ("vllm_int8" in timings),
        ("`--depth full`, floats", "full", "pairwise", "yes"),
        (f"{depth}, floats" + " (default)" * (default == "depth"), "depth", "pairwise", "no"),
        (f"{depth}, `int8`" + " (default)" * (default == "int8"), "int8", "pairwise", "no"),
        (f"{depth}, floats, `swiss`", "depth", "swiss", "no"),
        (f"{depth}, `int8`, `swiss`", "int8", "swiss", "no"),
    ]
    yield f"\n| {model} | same arithmetic | seconds | against vLLM | advantages, r | agrees with people |"
    yield "|---|---|---|---|---|---|"
    for label, way, mode, same in rows:
        seconds, samples = timings.get(way, {}).get(mode), found.get("sameness", {}).get(way, {})
        cells = [f"{seconds:,.0f}", f"{timings['vllm']['pairwise'] / seconds:.2f}x"] if seconds else ["", ""]
        cells.append("{r:.4f} ({groups} groups)".format(**samples[mode]) if mode in samples else "")
        people = samples.get("people") if mode == "pairwise" else None
        cells.append("{} of {groups} (full: {})".format(*people["first_wins"], **people) if people else "")
        yield f"| {label} | {same} | {' | '.join(cells)} |"
    for way, samples in found.get("sameness", {}).items():
        each = (f"{name} {one['r']:.4f} ({one['groups']})" for name, one in samples.items())
        yield f"\nr for `{way}`, by sample (groups): {', '.join(each)}"


def main():
    options = parse()
    results = json.loads(options.output.read_text()) if options.output and options.output.exists() else {}

    def save():
        if options.output:
            options.output.write_text(json.dumps(results))

    for model in options.models:
        asyncio.run(measure(model, options, results.setdefault(model, {}), save))
    for model, found in results.items():
        print("\n".join(table(model, found)))


if __name__ == "__main__":
    main()
