"""How rollouts are drawn from a model, and what a draw gives."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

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
class Draw:
    text: str  # without its reasoning
    tokens: int
    finished: bool  # False if it ran into `max_tokens`


class PromptTooLong(ValueError):
    def __init__(self, position: int, excess: str) -> None:
        super().__init__(f"prompt {position + 1} {excess}; lower --max-tokens or leave it out")
        self.position, self.excess = position, excess
