"""Whatever a policy or a tool produced, in a form that JSON can carry and a judge can read. Nothing here refuses."""

import json
import math
from contextlib import suppress
from typing import Any

from .limits import MAX_NESTING

TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = ("image", "image_url", "input_image", "audio", "audio_url", "input_audio", "video", "video_url")
_ARGUMENT_NESTING = MAX_NESTING - 9  # what is left around a call's arguments in a batch of groups


def mended(value: Any) -> Any:
    """Text with U+FFFD for each lone surrogate, which no tokenizer accepts. Other values are left as they are."""
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON, or as near as it comes."""
    if not isinstance(value, str):
        for write in _as_json, str:
            with suppress(Exception):  # A tool's own classes can raise anything.
                return as_text(write(value))
        return f"[a {type(value).__name__} that is too large or too deep to show]"
    text: str = mended(value)
    return text


def as_arguments(value: Any) -> Any:
    """A call's arguments as they are, or as text if a request could not carry them. The judge is shown the same."""
    return value if _is_json(value, _ARGUMENT_NESTING) else as_text(value)


def as_result(value: Any) -> Any:
    """What a tool returned, as a message's content. A picture or a sound is only named."""
    if not isinstance(value, list | tuple):
        return None if value is None else as_text(value)
    if all(map(_is_text_part, value)):
        return [part | {"text": mended(part["text"])} for part in value]
    if all(_is_text_part(part) or kind_of(part) in _MEDIA_PARTS for part in value):
        return "\n".join(as_text(part["text"]) if _is_text_part(part) else _named(part) for part in value)
    return as_text(value)


def kind_of(part: Any) -> str | None:
    return kind if isinstance(part, dict) and isinstance(kind := part.get("type"), str) else None


def _named(part: dict[str, Any]) -> str:
    return f"[{part['type'].removeprefix('input_').removesuffix('_url')}]"


def _is_text_part(part: Any) -> bool:
    return kind_of(part) in TEXT_PARTS and isinstance(part.get("text"), str)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _is_json(value: Any, depth: int) -> bool:
    if isinstance(value, str):
        return mended(value) is value
    if isinstance(value, dict):
        return depth > 0 and all(
            isinstance(key, str) and _is_json(key, 0) and _is_json(item, depth - 1) for key, item in value.items()
        )
    if isinstance(value, list):
        return depth > 0 and all(_is_json(item, depth - 1) for item in value)
    if isinstance(value, int):
        return value.bit_length() <= 1024
    return value is None or (isinstance(value, float) and math.isfinite(value))
