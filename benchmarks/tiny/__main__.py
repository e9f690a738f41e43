"""Check the judge, train `tiny` on two seeds and as four controls, and measure each on held-out prompts.

The same command picks up where it stopped. Its last line is JSON, and it exits with 1 if a claim fails.
"""

import argparse
import json
import sys
from pathlib import Path

from rcrl_trainer.evaluation.cache import Cache
from rcrl_trainer.evaluation.draws import Sampling
from rcrl_trainer.evaluation.models import find_latest
from rcrl_trainer.evaluation.sampling import draw
from rcrl_trainer.prompts import load_prompts
from rcrl_trainer.recipe import load_recipe, parse_overrides

from .check import check_judge
from .measures import any_rise, findings, share
from .plot import plot
from .runs import train_control, train_seed

SEEDS = {"seed-0": 0, "seed-1": 1}
CONTROLS = {f"control-{seed}": seed for seed in range(4)}
ROLLOUTS_PER_PROMPT = 4


def sample(model, source, recipe, output):
    """A source's prompts, and the model's rollouts for each, drawn as in training."""
    prompts = [row["prompt"] for row in load_prompts(source)]
    sampling = Sampling(recipe.max_rollout_tokens, recipe.temperature, recipe.top_p, recipe.top_k, batch_size=64)
    drawn = draw(find_latest(str(model)), prompts, ROLLOUTS_PER_PROMPT, sampling, Cache(output / "rollouts.db"))
    return prompts, [[rollout.text for rollout in rollouts] for rollouts in drawn]


def checked_judge(recipe, output):
    path = output / "check.json"
    if not path.exists():
        path.write_text(json.dumps(check_judge(recipe, *sample(recipe.model, recipe.prompts, recipe, output), output)))
    return json.loads(path.read_text())


def measure(run, steps, recipe, output):
    """{criterion: {step: share}} on the held-out prompts."""
    curves = {criterion["name"]: {} for criterion in recipe.reward["rubric"]}
    for step in steps:
        model = output / run / f"checkpoint-{step}" if step else recipe.model
        _, rollouts = sample(model, "tiny_held_out", recipe, output)
        for name, curve in curves.items():
            curve[step] = share(name, rollouts)
        print(run, step, {name: round(curve[step]["share"], 2) for name, curve in curves.items()}, file=sys.stderr)
    return curves


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tiny", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/tiny-benchmark"))
    parser.add_argument("--only", choices=["check", *SEEDS, *CONTROLS], help="do this part alone")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override the recipe")
    options = parser.parse_args()
    output, overrides = options.output, parse_overrides(options.set)
    recipe = load_recipe("tiny", overrides)
    boundary, end, every = recipe.reward["steps_per_stage"], recipe.steps, recipe.checkpoint_every
    if boundary % every or boundary >= end:
        parser.error("reward.steps_per_stage must be a multiple of checkpoint_every, and less than steps")
    steps = sorted({*range(0, end, every), end})
    output.mkdir(parents=True, exist_ok=True)

    if options.only in (None, "check"):
        check = checked_judge(recipe, output)
        if options.only or any(result["accuracy"]["low"] <= 0.5 for result in check.values()):
            print(json.dumps(check))
            sys.exit(0 if options.only else "The judge does not follow every criterion, so training would be wasted.")
    curves = {}
    for run in [options.only] if options.only else [*SEEDS, *CONTROLS]:
        seeded = load_recipe("tiny", [*overrides, {"seed": (SEEDS | CONTROLS)[run]}])
        if run in SEEDS:
            train_seed(seeded, output / run)
        else:
            train_control(seeded, output / run, output / f"seed-{seeded.seed % len(SEEDS)}")
        curves[run] = measure(run, steps, recipe, output)
    if options.only:
        print(json.dumps(curves))
        return

    claims = {run: findings(curves[run], boundary, end) for run in SEEDS}
    claims |= {run: {"no_rise": not any_rise(curves[run], boundary, end)} for run in CONTROLS}
    learned = all(held for run in claims.values() for held in run.values())
    plot(curves, recipe.reward["rubric"], boundary, output / "tiny.png")
    print(json.dumps({"learned": learned, "claims": claims, "judge_check": check, "curves": curves}))
    sys.exit(0 if learned else 1)


if __name__ == "__main__":
    main()
