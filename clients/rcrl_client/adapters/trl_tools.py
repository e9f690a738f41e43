"""Keep what a policy or a tool wrote from raising inside TRL's tool loop, before any reward function is called."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

from ..schemas import Message
from ..schemas.mending import as_result
from .rollouts import Turn


@contextmanager
def forgiving(trainer: Any, tokenizer: Any) -> Iterator[None]:
    """While the trainer generates. Whatever TRL can take as it is stays as it is."""
    if not getattr(trainer, "tools", None):
        yield
        return
    tokenize, parse = trainer._get_tool_suffix_ids, tokenizer.parse_response

    def tokenized(results: list[Turn]) -> Any:
        with suppress(Exception):  # A tokenizer refuses a lone surrogate, and most templates a list.
            return tokenize(results)
        mended = map(Message.model_validate, results)
        return tokenize([{"role": each.role, "name": each.name, "content": each.text} for each in mended])

    def parsed(*args: Any, **kwargs: Any) -> Any:
        try:
            return parse(*args, **kwargs)
        except RecursionError:
            raise ValueError("nested too deeply") from None  # TRL then takes the turn as plain text.

    with patch.object(trainer, "_get_tool_suffix_ids", tokenized), patch.object(tokenizer, "parse_response", parsed):
        yield


def portable(turn: Turn) -> Turn:
    """The turn with nothing that cannot be pickled for another rank."""
    if calls := turn.get("tool_calls"):
        checked = Message.model_validate(turn).calls
        sent = zip(calls, checked, strict=True)
        return turn | {"tool_calls": [call | {"function": each.function.model_dump()} for call, each in sent]}
    return turn | {"content": as_result(turn["content"])}
