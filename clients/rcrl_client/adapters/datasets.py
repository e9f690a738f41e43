"""Check a trainer's datasets before its first step is paid for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic import ValidationError

from ..errors import InvalidRequest, TrainingStopped
from ..schemas import Group, explain
from .columns import Columns, Row, cell, plain
from .preflight import CHARS_PER_TOKEN
from .scores import ScoreFunctions

ROWS_CHECKED = 1000
_MEDIA = ("image", "video", "audio")


@dataclass(frozen=True)
class RowSizes:
    """The most that any row adds to a group."""

    known_tokens: int = 0  # Its reference and tools.
    verdicts_per_view: int = 0  # Its own criteria.

    def __or__(self, other: "RowSizes") -> "RowSizes":
        return RowSizes(
            max(self.known_tokens, other.known_tokens), max(self.verdicts_per_view, other.verdicts_per_view)
        )


def check_rows(rows: Iterable[Row], columns: Columns, functions: ScoreFunctions, tools: Any = None) -> RowSizes:
    """Check the first rows as the service would."""
    sizes = RowSizes()
    for number, row in enumerate(islice(rows, ROWS_CHECKED), 1):
        try:
            known = columns.read(row, tools)
            group = Group(prompt="", completions=[""], scores={name: [0] for name in functions.names}, **known)
        except (ValidationError, InvalidRequest) as error:
            fault = explain(error) if isinstance(error, ValidationError) else error.message
            field = next((name for name in ("reference", "tools") if fault.startswith(name)), "criteria")
            place = f"column {name!r}, row {number}" if (name := getattr(columns, field)) else "the trainer's tools"
            raise TrainingStopped(f"{place}: {fault}", f"bad_{field}") from None
        chars = sum(len(str(known.get(field, ""))) for field in ("reference", "tools"))
        judged = [criterion for criterion in group.criteria or [] if criterion.weight and not criterion.score]
        sizes |= RowSizes(chars // CHARS_PER_TOKEN, sum(1 + bool(criterion.opposite) for criterion in judged))
    return sizes


def check_columns(rows: Iterable[Row], functions: ScoreFunctions | None, *names: str) -> None:
    """That the rows have these columns, and those that the score functions take."""
    for row in islice(rows, 1):
        if functions:
            functions.columns(row)
        for name in names:
            cell(row, name)


def check_text_only(dataset: Any, prompt_column: str, media_columns: Sequence[str]) -> None:
    """The judge would rank answers about a picture that it cannot see. A table's media columns are read whole."""
    whole = hasattr(dataset, "column_names") and hasattr(dataset, "__len__")
    for name in media_columns:
        if whole:
            cells = dataset[name] if name in dataset.column_names else []
        else:
            cells = (row.get(name) for row in islice(dataset, ROWS_CHECKED))
        if any(plain(each) not in (None, "", []) for each in cells):
            raise _not_text(f"the dataset's column {name!r} holds media")
    for number, row in enumerate(islice(dataset, ROWS_CHECKED), 1):
        if kind := _media_in(plain(row.get(prompt_column))):
            raise _not_text(f"the prompt of row {number} has a part of type {kind!r}")


def _media_in(prompt: Any) -> str | None:
    contents = [each.get("content") for each in prompt if isinstance(each, dict)] if isinstance(prompt, list) else []
    parts = [part for content in contents if isinstance(content, list) for part in content if isinstance(part, dict)]
    return next((kind for part in parts if any(word in (kind := str(part.get("type"))) for word in _MEDIA)), None)


def _not_text(what: str) -> TrainingStopped:
    message = f"{what}, and the judge reads text only. Train on text, or put a description of it in the prompt"
    return TrainingStopped(message, "not_text")
