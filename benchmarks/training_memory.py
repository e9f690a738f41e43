"""Peak GPU memory of `creative_writing` training steps, beside the estimate by which `rcrl-train` refuses a card.

The policy has Qwen3-4B's shape and random weights, every prompt and rollout is as long as the recipe allows, and
rewards are random, so nothing is downloaded and no judge runs.

python -m benchmarks.training_memory FOLDER [--capped] [--set KEY=VALUE ...]
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from string import ascii_lowercase

import torch
from transformers import AutoModelForCausalLM, Qwen2Tokenizer, Qwen3Config

from benchmarks.gpu import QWEN3_4B
from rcrl_trainer.footprint import GIB, policy_footprint
from rcrl_trainer.grpo_config import grpo_config
from rcrl_trainer.recipe import load_recipe, parse_overrides
from rcrl_trainer.training import train


class RandomReward:
    __name__ = "random"

    def __init__(self, **_):
        pass

    def attach(self, trainer):
        pass

    def __call__(self, prompts, **_):
        return [random.random() for _ in prompts]


def save_policy(folder, shape):
    letters = {token: number for number, token in enumerate(["<pad>", "<end>", *ascii_lowercase])}
    Qwen2Tokenizer(letters, [], pad_token="<pad>", eos_token="<end>", unk_token=None).save_pretrained(folder)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = Qwen3Config(**shape, pad_token_id=0, eos_token_id=1)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def measure(folder, overrides, capped, work):
    fixed = {"model": str(folder), "prompts": str(work / "prompts.txt"), "steps": 2, "probes": {"count": 0}}
    # No rollout ends early. One token of padding gives attention a mask, as rollouts of unequal lengths do.
    trl = {"generation_kwargs": {"suppress_tokens": [1]}, "pad_to_multiple_of": 2}
    recipe = load_recipe("creative_writing", [fixed, {"generation": "transformers", "trl": trl}, *overrides])
    prompts = ("".join(random.choices(ascii_lowercase, k=recipe.max_prompt_tokens - 1)) for _ in range(40))
    (work / "prompts.txt").write_text("\n".join(prompts))
    estimate = policy_footprint(recipe, grpo_config(recipe, work, ranks=1)).training
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        if capped:
            torch.cuda.set_per_process_memory_fraction(estimate / torch.cuda.mem_get_info()[1])
    train(recipe, work / "run", url="no service is called", reward_type=RandomReward)

    steps = [json.loads(line) for line in (work / "run/metrics.jsonl").read_text().splitlines()]
    report = {key: [step[key] for step in steps if key in step] for key in ("completions/min_length", "grad_norm")}
    report["estimate_gib"] = round(estimate / GIB, 2)
    if on_gpu:
        peaks = {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
        report |= {f"peak_{name}_gib": round(size / GIB, 2) for name, size in peaks.items()}
        report["device"] = torch.cuda.get_device_name()
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the random policy (8 GB), which is made if it is not there")
    parser.add_argument("--capped", action="store_true", help="let torch take no more than the estimate")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the recipe")
    options = parser.parse_args()
    if not (options.folder / "config.json").exists():
        save_policy(options.folder, QWEN3_4B)
    with tempfile.TemporaryDirectory() as work:
        report = measure(options.folder, parse_overrides(options.set), options.capped, Path(work))
    print(json.dumps({"set": options.set, "capped": options.capped, **report}))


if __name__ == "__main__":
    main()
