"""Types that the wire models share."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError
from pydantic_core import to_json

from .limits import MAX_BODY_BYTES, MAX_NAME_CHARS, MAX_STEP


def _not_bool(value: Any) -> Any:
    """120.0, as pandas writes a step, is a whole number. True is not."""
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


def _valid_text(value: Any) -> Any:
    try:
        to_json(value)
    except ValueError:
        raise ValueError(_PLAINER["string_unicode"]) from None
    return value


def unset(value: object) -> bool:
    """For `exclude_if`. A field that is not used is not written, so adding one changes no stored digest."""
    return value is None or value is False


# A length bound also makes pydantic refuse lone surrogates, which no tokenizer accepts.
Text = Annotated[str, Field(max_length=MAX_BODY_BYTES)]
Json = Annotated[JsonValue, AfterValidator(_valid_text)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARS)]
Position = Annotated[int, Field(ge=0), BeforeValidator(_not_bool)]
Step = Annotated[int, Field(ge=0, le=MAX_STEP), BeforeValidator(_not_bool)]
StepCount = Annotated[int, Field(ge=1, le=MAX_STEP), BeforeValidator(_not_bool)]
RunName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$")]


class Input(BaseModel):
    """Sent by users. Unknown fields are refused, because a misspelt one would silently change the reward."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Output(BaseModel):
    """Sent by the service. Unknown fields are ignored, so that an older client can read a newer service."""


def explain(error: ValidationError | Sequence[Mapping[str, Any]]) -> str:
    """Name each faulty field and its fault, without repeating the input, which may be private."""
    faults = []
    for fault in (error.errors(include_url=False) if isinstance(error, ValidationError) else error)[:5]:
        # Parts in angle brackets are the tags of unions, not fields.
        parts = [part for part in fault["loc"] if not str(part).startswith("<")]
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:64]}" for part in parts).lstrip(".")
        message = _PLAINER.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        faults.append(f"{field}: {message}" if field else message)
    return "; ".join(faults)


_PLAINER = {
    "model_type": "must be an object",
    "model_attributes_type": "must be an object",
    "extra_forbidden": "unknown field",
    "string_unicode": "holds a lone surrogate, which is not valid text",
}
