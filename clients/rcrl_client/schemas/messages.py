"""Prompts and rollouts: text, or chat messages as chat APIs and trainers write them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Discriminator, Field, JsonValue, Tag, model_validator

from .base import Input, Json, Text, unset
from .mending import as_arguments, as_result, as_text, kind_of, mended

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text")
RESULT_ROLES = ("tool", "function", "ipython")

# A policy or a tool wrote these, so no value of them, and no number of them, is a reason to refuse a group.
Words = Annotated[str, BeforeValidator(mended)]
Label = Annotated[str, BeforeValidator(as_text)]
Arguments = Annotated[JsonValue, BeforeValidator(as_arguments)]


def text_or_list(expected: str) -> Discriminator:
    """Pick a union's branch by the input's type, so that an error speaks of that branch alone."""

    def branch(value: Any) -> str | None:
        return "<text>" if isinstance(value, str) else "<list>" if isinstance(value, list | tuple) else None

    return Discriminator(branch, custom_error_type="text_or_list", custom_error_message=f"must be {expected}")


class _ChatInput(Input):
    # Chat APIs add fields of their own (annotations, cache hints), none of which is judged.
    model_config = ConfigDict(extra="ignore")


class TextPart(_ChatInput):
    type: Literal["text", "input_text", "output_text"]
    text: Words


class Function(_ChatInput):
    name: Label
    arguments: Arguments = None


class ToolCall(_ChatInput):
    function: Function
    id: Label | None = Field(None, exclude_if=unset)


def _named_tool(tool: dict[str, Any]) -> dict[str, Any]:
    function = tool.get("function", tool)
    if not (isinstance(function, dict) and isinstance(function.get("name"), str) and function["name"]):
        raise ValueError("a tool needs a `name`, or a `function` that has one")
    return tool


Tool = Annotated[dict[Text, Json], AfterValidator(_named_tool)]

Content = Annotated[
    Annotated[Words, Tag("<text>")] | Annotated[list[TextPart], Tag("<list>")],
    text_or_list("text or a list of text parts"),
]


class Message(_ChatInput):
    role: Annotated[str, Field(pattern=r"^[A-Za-z_]{1,32}$")]
    content: Content | None = None
    tool_calls: list[ToolCall] | None = None
    reasoning_content: Words | None = Field(None, description="Reasoning already split from `content`. Never judged.")
    function_call: Function | None = Field(None, exclude_if=unset, description="The older form of one call.")
    refusal: Words | None = Field(None, exclude_if=unset, description="Judged as the message's words.")
    tool_call_id: Label | None = Field(None, exclude_if=unset, description="The call that this result answers.")
    name: Label | None = Field(None, exclude_if=unset, description="Of the tool that gave this result, or the speaker.")

    @model_validator(mode="before")
    @classmethod
    def _as_chat_apis_write_it(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "content" in value and str(value.get("role")).lower() in RESULT_ROLES:
            value = value | {"content": as_result(value["content"])}
        reasoning = [value[key] for key in REASONING_KEYS if value.get(key) is not None]
        if isinstance(parts := value.get("content"), list):
            spoken = [_spoken(part) for part in parts if kind_of(part) not in _REASONING_PARTS]
            reasoning += [""] * (len(spoken) < len(parts))
            value = value | {"content": spoken}
        # Otherwise a misspelt `content` would be scored as an empty rollout.
        if not (
            reasoning or value.keys() & {"content", "tool_calls"} or value.get("function_call") or value.get("refusal")
        ):
            raise ValueError("a message needs `content` or `tool_calls`")
        return value | {"reasoning_content": next(filter(None, reasoning), reasoning[0])} if reasoning else value

    @property
    def text(self) -> str:
        """Its content and its refusal."""
        content = self.content or ""
        words = content if isinstance(content, str) else "".join(part.text for part in content)
        return "\n".join(filter(None, (words, self.refusal)))

    @property
    def calls(self) -> list[ToolCall]:
        """In either form. Some servers write one call in both."""
        return self.tool_calls or ([ToolCall(function=self.function_call)] if self.function_call else [])


def _spoken(part: Any) -> Any:
    return {"type": "text", "text": part.get("refusal")} if kind_of(part) == "refusal" else part


_Chat = Annotated[list[Message], Tag("<list>")]
_TEXT_OR_CHAT = text_or_list("text or a list of chat messages")
TextOrChat = Annotated[Annotated[Text, Tag("<text>")] | _Chat, _TEXT_OR_CHAT]


def _has_answer(completion: str | list[Message]) -> str | list[Message]:
    # Under another name for the role, a real answer would be scored as an empty one.
    if completion and isinstance(completion, list) and all(turn.role.lower() != "assistant" for turn in completion):
        raise ValueError("a rollout's messages need one with the role `assistant`")
    return completion


Completion = Annotated[Annotated[Words, Tag("<text>")] | _Chat, _TEXT_OR_CHAT, AfterValidator(_has_answer)]
