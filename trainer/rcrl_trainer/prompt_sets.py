"""A recipe's training prompts and probes, as TRL takes them."""

import logging
import random
from collections.abc import Mapping
from typing import Any

from .prompts import BUILT_IN, load_prompts
from .recipe import Recipe, RecipeError

Prompt = str | list[dict[str, Any]]
Row = dict[str, Any]

log = logging.getLogger(__name__)


def prompt_tokens(tokenizer: Any, prompt: Prompt, template_options: Mapping[str, Any]) -> list[int]:
    if isinstance(prompt, str):
        return list(tokenizer(prompt)["input_ids"])
    return list(
        tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False, **template_options)
    )


def prompt_sets(recipe: Recipe, tokenizer: Any) -> tuple[list[Row], list[Row]]:
    """The training rows and the probes. With no source of their own, probes are held out of the training rows."""
    rows = _rows(recipe.prompts, recipe, tokenizer)
    sibling = f"{recipe.prompts}_held_out"
    source = recipe.probes.prompts or (sibling if sibling in BUILT_IN else None)
    if not recipe.probes.count:
        probes = []
    elif source:
        probes = _sample(_rows(source, recipe, tokenizer), recipe.probes.count)
    else:
        # From a very small set, keep even the one probe in training.
        probes = _sample(rows, min(recipe.probes.count, max(1, len(rows) // 10)))
        held_out = [probe["prompt"] for probe in probes] if len(rows) >= 10 else []
        rows = [row for row in rows if row["prompt"] not in held_out]
    if len(rows) < recipe.groups_per_step:
        raise RecipeError(f"groups_per_step is {recipe.groups_per_step}, but there are only {len(rows)} prompts")
    return rows, probes


def _rows(source: str, recipe: Recipe, tokenizer: Any) -> list[Row]:
    loaded = load_prompts(source)
    rows = []
    for number, row in enumerate(loaded, 1):
        prompt = row["prompt"]
        if isinstance(prompt, str) and tokenizer.chat_template:
            prompt = [{"role": "user", "content": prompt}]
        if not (isinstance(prompt, str) or tokenizer.chat_template):
            raise RecipeError(f"{source}: prompt {number} is a chat, but {recipe.model} has no chat template")
        if recipe.own_criteria and not row.get("criteria"):
            raise RecipeError(f"{source}: prompt {number} has no criteria, which own_criteria needs")
        if len(prompt_tokens(tokenizer, prompt, {"enable_thinking": recipe.thinking})) <= recipe.max_prompt_tokens:
            rows.append({"prompt": prompt} | ({"criteria": row["criteria"]} if recipe.own_criteria else {}))
    limit = f"max_prompt_tokens ({recipe.max_prompt_tokens})"
    if not rows:
        raise RecipeError(f"{source}: every prompt is longer than {limit}")
    if len(rows) < len(loaded):
        log.warning(
            "%s: leaving out %d of %d prompts, longer than %s", source, len(loaded) - len(rows), len(loaded), limit
        )
    return rows


def _sample(rows: list[Row], count: int) -> list[Row]:
    """The same rows under every seed, so that runs can be compared."""
    return random.Random(0).sample(rows, min(count, len(rows)))
