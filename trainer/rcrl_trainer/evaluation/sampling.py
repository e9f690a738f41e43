"""Draw rollouts from a model, or find them in the cache."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rcrl_client.digest import digest

from .cache import Cache
from .draws import Draw, Prompt, Sampling
from .models import Model


def draw(model: Model, prompts: Sequence[Prompt], count: int, sampling: Sampling, cache: Cache) -> list[list[Draw]]:
    """`count` rollouts for each prompt. The model is loaded only if some are not in the cache."""
    # The batch size leaves the distribution alone, so a run that ran out of memory can resume with a smaller one.
    context = ["rollout", model.identity(), asdict(sampling) | {"batch_size": None}]
    generator = None

    def work(batch: list[tuple[int, Prompt, int]]) -> list[dict[str, Any]]:
        nonlocal generator
        if generator is None:
            from .generation import Generator

            generator = Generator(model, sampling, prompts)
        seed = int(digest(context, batch)[:15], 16)
        return [asdict(rollout) for rollout in generator.generate([position for position, _, _ in batch], seed)]

    items = [(position, prompt, sample) for position, prompt in enumerate(prompts) for sample in range(count)]
    try:
        drawn = cache.fill(f"Sampling {model.name}", context, items, work, sampling.batch_size)
    finally:
        if generator is not None:
            generator.close()
    return [[Draw(**fields) for fields in drawn[start : start + count]] for start in range(0, len(drawn), count)]
