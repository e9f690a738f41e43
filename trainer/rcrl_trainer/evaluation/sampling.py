"""Draw rollouts from a model, or find them in the cache."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Option

from .cache import Cache, digest
from .models import Model

Prompt = str | list[dict[str, Any]]
_PANEL = "Sampling"


@dataclass(frozen=True)
class Sampling:
    max_tokens: Annotated[int, Option(min=1, help="The longest rollout.", rich_help_panel=_PANEL)] = 1024
    temperature: Annotated[float, Option(min=0, help="0 is greedy.", rich_help_panel=_PANEL)] = 1.0
    top_p: Annotated[float, Option(min=0, max=1, help="1 is off.", rich_help_panel=_PANEL)] = 0.8
    top_k: Annotated[int, Option(min=0, help="0 is off.", rich_help_panel=_PANEL)] = 20
    thinking: Annotated[bool, Option("--thinking", help="Let the model reason first.", rich_help_panel=_PANEL)] = False
    seed: Annotated[int, Option(min=0, help="Another seed draws other rollouts.", rich_help_panel=_PANEL)] = 0
    batch_size: Annotated[int, Option(min=1, help="Rollouts drawn at once.", rich_help_panel=_PANEL)] = 16


@dataclass(frozen=True)
class Rollout:
    text: str
    tokens: int
    finished: bool  # False if it ran into `max_tokens`


class PromptTooLong(ValueError):
    def __init__(self, position: int, excess: str) -> None:
        super().__init__(f"prompt {position + 1} {excess}; lower --max-tokens or leave it out")
        self.position, self.excess = position, excess


def draw(model: Model, prompts: Sequence[Prompt], count: int, sampling: Sampling, cache: Cache) -> list[list[Rollout]]:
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
    return [[Rollout(**fields) for fields in drawn[start : start + count]] for start in range(0, len(drawn), count)]
