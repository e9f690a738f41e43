"""Time the local engine against a real vLLM and a peer, on a CPU and at full depth. The last line is JSON."""

import argparse
import asyncio
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.judge.plot import plot
from benchmarks.judge.rig import Rig, add_vllm_options, vllm_environment
from benchmarks.judge.sections import SECTIONS, Scope
from benchmarks.judge.workload import Shape
from reward_service.judge.loading import CPU_MODEL
from tests.processes import SMALL_MODEL

NEED_VLLM = {"reference", "rubric", "usual", "grid", "peer", "tune"}
# vLLM rounds logits to bfloat16, which near 20 has steps of 0.125.
LARGEST_ODDS_GAP, LEAST_CORRELATION, LARGEST_REWARD_GAP = 0.5, 0.8, 0.02


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.judge", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, default=[name for name in SECTIONS if name != "tune"])
    add("--repeats", type=int, default=3)
    add("--model", default=SMALL_MODEL)
    add("--large-model", default=CPU_MODEL)
    add_vllm_options(parser)
    add("--peer-python", default=".venvs/peer/bin/python")
    add("--output", type=Path, help="a JSON file, rewritten after each result; what else it holds is kept")
    add("--plot", type=Path, help="a PNG file")
    add("--smoke", action="store_true", help="a tiny workload, to see that everything runs")
    options = parser.parse_args()
    if NEED_VLLM & set(options.only) and not shutil.which(options.vllm_python):
        parser.error(f"{options.vllm_python} does not exist. Run scripts/venv-vllm, or pass --vllm-python.")
    if "peer" in options.only and not shutil.which(options.peer_python):
        parser.error(
            f"{options.peer_python} does not exist. Make a venv there with llm-verifier, or pass --peer-python."
        )
    return options


def conclusions(results):
    """The ratios that the finished sections allow, and whether the engines gave the same verdicts."""
    found, checks = {}, []
    if ours := results.get("reference", {}).get("local"):
        others = results["reference"] | results.get("usual", {}) | results.get("peer", {})
        rivals = [name for name in ("vllm", "usual", "llm-verifier") if name in others]
        found["speedup"] = {name: others[name]["seconds"] / ours["seconds"] for name in rivals}
        found["swiss_speedup"] = ours["seconds"] / others["swiss"]["seconds"]
        if "rewards" in others:
            checks.append(others["rewards"]["largest_gap"] < LARGEST_REWARD_GAP)
    if rubric := results.get("rubric"):
        found["rubric_speedup"] = rubric["vllm"]["seconds"] / rubric["local"]["seconds"]
    if large := results.get("large_group", {}).get("pairwise"):
        found["large_swiss_speedup"] = large["seconds"] / results["large_group"]["swiss"]["seconds"]
    if points := results.get("grid", {}).values():
        found["least_grid_speedup"] = min(point["vllm"]["seconds"] / point["local"]["seconds"] for point in points)
        local, vllm = (np.concatenate([point[name].pop("log_odds") for point in points]) for name in ("local", "vllm"))
        gaps, correlation = np.abs(local - vllm), np.corrcoef(local, vllm)[0, 1]
        found["log_odds"] = {"count": len(gaps), "mean_gap": gaps.mean(), "largest_gap": gaps.max(), "r": correlation}
        checks.append(gaps.max() < LARGEST_ODDS_GAP and correlation > LEAST_CORRELATION)
    return found | {"same_verdicts": all(checks) if checks else None}


async def run(options):
    scope = Scope(options.repeats, options.peer_python, options.large_model)
    if options.smoke:
        scope = replace(scope, reference=Shape(4, 20, 2), groups=(4,), lengths=(20,), large_group=6)
    results = json.loads(options.output.read_text()) if options.output and options.output.exists() else {}
    async with Rig(options.model, options.vllm_python, options.vllm_args) as rig:
        for section in options.only:
            results.setdefault(section, {})
            async for name, figures in SECTIONS[section](rig, scope):
                results[section][name] = figures
                print(section, name, f"{json.dumps(figures):.300}", file=sys.stderr, flush=True)
                if options.output:
                    options.output.write_text(json.dumps(results))
    return results


def main():
    options = parse()
    results = asyncio.run(run(options))
    if options.plot:
        plot(results, options.plot)
    found = conclusions(results)
    print(json.dumps(found | results | {"vllm_environment": vllm_environment(options.vllm_python)}))
    raise SystemExit(found["same_verdicts"] is False)


if __name__ == "__main__":
    main()
