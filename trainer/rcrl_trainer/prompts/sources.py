"""Read prompts from a built-in set, a file or a dataset."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError, field_validator

from rcrl_client.jsonl import read_lines
from rcrl_client.schemas import Message, TextOrChat, explain
from rcrl_client.schemas.rubric import Criteria

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parents[1] / "data").glob("*.txt"))}

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_FILE_SUFFIXES = (*_JSON_LINES, ".txt", ".md", ".csv", ".tsv", ".parquet", ".gz")
_DATASET = re.compile(r"(?P<name>\w[\w.-]*/[\w.-]+)(?::(?P<config>[^:]+)(?=:))?(?::(?P<split>[^:]+))?")

# Each raw row comes with its place in the source, for error messages.
Rows = Iterator[tuple[str, dict[str, Any]]]


class _Row(BaseModel):
    prompt: TextOrChat
    criteria: Criteria | None = Field(None, validation_alias=AliasChoices("criteria", "rubrics"))

    @field_validator("prompt")
    @classmethod
    def _asks_something(cls, prompt: str | list[Message]) -> str | list[Message]:
        if not (prompt if isinstance(prompt, str) else "".join(message.text for message in prompt)).strip():
            raise ValueError("is empty")
        return prompt


def load_prompts(source: str) -> list[dict[str, Any]]:
    """Rows with `prompt`, and with `criteria` (None where a row has none) if any row has them.

    `source` is a built-in name, a JSON Lines file, a text file with one prompt a line, a dataset's folder, or
    `OWNER/NAME[[:CONFIG]:SPLIT]` on the Hugging Face Hub. Prompts are all text, or all messages if any is.
    Any fault is a ValueError that names its place.
    """
    rows = [_checked(place, row) for place, row in _read(source)]
    if not rows:
        raise ValueError(f"{source} holds no prompts")
    chat = any(not isinstance(row.prompt, str) for row in rows)
    loaded: list[dict[str, Any]] = [{"prompt": as_messages(row.prompt) if chat else row.prompt} for row in rows]
    if any(row.criteria for row in rows):
        for fields, row in zip(loaded, rows, strict=True):
            fields["criteria"] = row.criteria and [criterion.model_dump() for criterion in row.criteria]
    return loaded


def as_messages(prompt: str | list[Message]) -> list[dict[str, Any]]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return [{**message.model_dump(exclude_none=True), "content": message.text} for message in prompt]


def _checked(place: str, row: dict[str, Any]) -> _Row:
    for key in row:
        # Other fields are ignored, so this one's criteria would be lost unseen.
        if key.lower() in ("prompt", "criteria", "rubrics") and not key.islower():
            raise ValueError(f"{place}: write `{key}` in lower case")
    try:
        # Tables write an empty list for a row with no rubric of its own.
        return _Row.model_validate({key: value for key, value in row.items() if key == "prompt" or value})
    except ValidationError as error:
        raise ValueError(f"{place}: {explain(error)}") from None


def _read(source: str) -> Rows:
    path = BUILT_IN.get(source) or Path(source).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return _dataset(str(path), None, None)
    if path.exists():
        if suffix in _JSON_LINES:
            return _json_lines(path)
        if suffix in ("", ".txt"):
            return _text_lines(path)
        raise ValueError(f"{path}: prompts are read from .jsonl and .txt files, not from {suffix}")
    if suffix not in _FILE_SUFFIXES and (match := _DATASET.fullmatch(source)):
        return _dataset(*match.groups())
    raise ValueError(f"no such file: {source} (the built-in sets are {', '.join(BUILT_IN)})")


def _json_lines(path: Path) -> Rows:
    for number, row in read_lines(path):
        if isinstance(row, ValueError):
            raise ValueError(f"{path}, {row}")
        yield f"{path}, line {number}", row


def _text_lines(path: Path) -> Rows:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if re.match(r'\s*\{\s*"', line):
            raise ValueError(f"{path}, line {number}: this is JSON; end the file's name in .jsonl")
        if line.strip():
            yield f"{path}, line {number}", {"prompt": line.strip()}


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None


def _dataset(name: str, config: str | None, split: str | None) -> Rows:
    from datasets import load_dataset

    try:
        dataset = load_dataset(name, config, split=split or "train")
    except Exception as error:  # datasets, the Hub's client and Arrow share no narrower base.
        fault = (
            f"{name} is no dataset" if Path(name).is_dir() else f"no such file: {name}; nor did it load as a dataset"
        )
        raise ValueError(f"{fault}: {error}") from None
    for number, row in enumerate(dataset, 1):
        yield f"{name}, row {number}", row
