"""From a trainer's tokens and dataset rows to what the judge should read."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import InvalidRequest
from ..schemas import Reasoning

OPEN, CLOSE = "<think>", "</think>"


class Decoder:
    """Decodes without special tokens, but keeps think tags even where the tokenizer counts them as special."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        special = {*tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
        self._dropped = special - {number for number, token in added.items() if token.content in (OPEN, CLOSE)}

    def __call__(self, rollouts: Iterable[Sequence[int]]) -> list[str]:
        kept = ([token for token in tokens if token not in self._dropped] for tokens in rollouts)
        return [self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False) for tokens in kept]


def reasoning_after(rendered_prompt: str) -> Reasoning:
    """How reasoning shows in the rollouts that continue this text."""
    ending = rendered_prompt.rstrip()
    return "prefilled" if ending.endswith(OPEN) else "none" if ending.endswith(CLOSE) else "tagged"


def template_reasoning(tokenizer: Any, **template_options: Any) -> Reasoning:
    chat = [{"role": "user", "content": "Hello."}]
    options = {**template_options, "tokenize": False, "add_generation_prompt": True}
    return reasoning_after(tokenizer.apply_chat_template(chat, **options))


def plain(value: Any) -> Any:
    """A dataset cell as it was written: Arrow turns lists into arrays, and fills in absent keys with None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items() if item is not None or key == "content"}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def own_criteria(cell: Any) -> Any:
    """A row's criteria, as objects, as bare descriptions or as the JSON of either. None leaves it to the curriculum."""
    if isinstance(cell, str):
        try:
            cell = json.loads(cell.strip() or "null")
        except ValueError as error:
            raise InvalidRequest(f"criteria: must be a list, or a list as JSON ({error})", "invalid_request") from None
    cell = plain(cell)
    if not isinstance(cell, list):
        return cell
    return [{"description": item} if isinstance(item, str) else item for item in cell] or None
