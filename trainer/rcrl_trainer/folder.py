"""A run's folder: its checkpoints, and the recipe that they were trained under."""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from .recipe import Recipe, RecipeError, load_recipe

RECIPE_FILE = "recipe.yaml"
# These do not change what a checkpoint means. The service itself refuses a judge whose verdicts would differ.
MAY_CHANGE = {"steps", "judge", "batch_size", "checkpoint_every", "precision", "generation", "trl", "scores"}


@dataclass(frozen=True)
class Start:
    run: str
    step: int
    checkpoint: Path | None
    new_rubric: bool = False  # The recipe has another than the folder, which takes an amendment.


@contextmanager
def claim(recipe: Recipe, output: Path) -> Iterator[Start]:
    """Hold `output` for one training, and say where it picks up. Refuses another recipe's checkpoints."""
    output.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(output / ".lock").acquire(timeout=0)
    except Timeout:
        raise RecipeError(f"another training is running in {output}; stop it, or choose another --output") from None
    with held:
        yield _find_start(recipe, output)


def _find_start(recipe: Recipe, output: Path) -> Start:
    if not (steps := checkpoint_steps(output)):
        # A name of its own, so that a shared service never mixes this run with an earlier try.
        name = re.sub(r"[^A-Za-z0-9]+", "-", output.resolve().name).strip("-")[:100] or "run"
        return Start(recipe.run or f"{name}-{secrets.token_hex(3)}", 0, None)
    if not (output / RECIPE_FILE).is_file():
        raise RecipeError(f"{output} holds checkpoints but no {RECIPE_FILE}; choose another --output")
    saved = load_recipe(output / RECIPE_FILE)
    recipe = recipe.model_copy(update={"run": recipe.run or saved.run})
    if new_rubric := recipe.reward.get("rubric") != saved.reward.get("rubric"):
        recipe, saved = _without_rubric(recipe), _without_rubric(saved)
    if changed := [key for key, value in recipe if key not in MAY_CHANGE and value != getattr(saved, key)]:
        raise RecipeError(
            f"{output} holds a run with another {', '.join(changed)}. To resume it, run the recipe "
            f"{output / RECIPE_FILE}; to start anew, choose another --output"
        )
    return Start(str(recipe.run), steps[-1], output / f"checkpoint-{steps[-1]}", new_rubric)


def _without_rubric(recipe: Recipe) -> Recipe:
    """A rubric's file brings its own `steps_per_stage`, which only the service can compare with a built-in one's."""
    reward = {key: value for key, value in recipe.reward.items() if key not in ("rubric", "steps_per_stage")}
    return recipe.model_copy(update={"reward": reward})


def save_recipe(recipe: Recipe, output: Path) -> None:
    draft = output / f"{RECIPE_FILE}.tmp"
    draft.write_text(recipe.to_yaml(), "utf-8")
    draft.replace(output / RECIPE_FILE)


def checkpoint_steps(output: Path) -> list[int]:
    """The steps of the whole checkpoints, in order. A checkpoint's state file is the last to be written."""
    steps = []
    for path in output.glob("checkpoint-*/trainer_state.json"):
        try:
            step = json.loads(path.read_bytes())["global_step"]
        except ValueError:
            continue
        if path.parent.name == f"checkpoint-{step}":
            steps.append(step)
    return sorted(steps)
