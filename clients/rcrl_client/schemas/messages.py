"""Prompts and rollouts: text, or chat messages as chat APIs and trainers write them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, JsonValue, Tag, field_validator, model_validator
from pydantic_core import to_json

from .base import Input, Text
from .limits import MAX_MESSAGES


def text_or_list(expected: str) -> Discriminator:
    """Pick a union's branch by the input's type, so that an error speaks of that branch alone."""

    def branch(value: Any) -> str | None:
        return "<text>" if isinstance(value, str) else "<list>" if isinstance(value, list | tuple) else None

    return Discriminator(branch, custom_error_type="text_or_list", custom_error_message=f"must be {expected}")


class _ChatInput(Input):
    # Chat APIs add fields of their own (ids, refusals, cache hints), none of which is judged.
    model_config = ConfigDict(extra="ignore")


class TextPart(_ChatInput):
    type: Literal["text", "input_text", "output_text"]
    text: Text


class Function(_ChatInput):
    name: Text
    arguments: JsonValue = None

    @field_validator("arguments")
    @classmethod
    def _is_valid_text(cls, value: JsonValue) -> JsonValue:
        try:
            to_json(value)
        except ValueError:
            raise ValueError("holds a lone surrogate, which is not valid text") from None
        return value


class ToolCall(_ChatInput):
    function: Function


Content = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[list[TextPart], Field(max_length=MAX_MESSAGES), Tag("<list>")],
    text_or_list("text or a list of text parts"),
]


class Message(_ChatInput):
    role: Annotated[str, Field(pattern=r"^[A-Za-z_]{1,32}$")]
    content: Content | None = None
    tool_calls: Annotated[list[ToolCall], Field(max_length=MAX_MESSAGES)] | None = None
    reasoning_content: Text | None = Field(None, description="Reasoning already split from `content`. Never judged.")

    @model_validator(mode="before")
    @classmethod
    def _as_chat_apis_write_it(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        reasoning = [value[key] for key in ("reasoning_content", "reasoning", "thinking") if value.get(key) is not None]
        # Otherwise a misspelt `content` would be scored as an empty rollout.
        if not (reasoning or value.keys() & {"content", "tool_calls"}):
            raise ValueError("a message needs `content` or `tool_calls`")
        return value | {"reasoning_content": reasoning[0]} if reasoning else value


TextOrChat = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[list[Message], Field(max_length=MAX_MESSAGES), Tag("<list>")],
    text_or_list("text or a list of chat messages"),
]


def _has_answer(completion: str | list[Message]) -> str | list[Message]:
    # Under another name for the role, a real answer would be scored as an empty one.
    if completion and isinstance(completion, list) and all(turn.role.lower() != "assistant" for turn in completion):
        raise ValueError("a rollout's messages need one with the role `assistant`")
    return completion


Completion = Annotated[TextOrChat, AfterValidator(_has_answer)]
