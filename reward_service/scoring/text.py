"""From prompts and completions on the wire to the text that is judged."""

import json

from rcrl_client.schemas import Message, Reasoning, TextOrChat

_OPEN, _CLOSE = "<think>", "</think>"


def task_text(prompt: TextOrChat, reasoning: Reasoning) -> str:
    if isinstance(prompt, str):
        return prompt.strip()
    # Earlier turns were not opened by this template, so only a tagged block can be reasoning there.
    turns = [_turn(message, "none" if reasoning == "none" else "tagged") for message in prompt]
    return _transcript(turns, "user")


def rollout_text(completion: TextOrChat, reasoning: Reasoning) -> str:
    """The answer without its reasoning, or "" if the policy gave none."""
    if isinstance(completion, str):
        return without_reasoning(completion, reasoning)
    turns = [_turn(message, reasoning) for message in completion]
    return _transcript(turns, "assistant") if any(text for role, text in turns if role == "assistant") else ""


def without_reasoning(text: str, reasoning: Reasoning) -> str:
    text = text.strip()
    if reasoning == "prefilled" or (reasoning == "tagged" and text.startswith(_OPEN)):
        return text.partition(_CLOSE)[2].strip()
    return text


def _turn(message: Message, reasoning: Reasoning) -> tuple[str, str]:
    content = message.content or ""
    text = content if isinstance(content, str) else "".join(part.text for part in content)
    role = message.role.lower()
    already_split = message.reasoning_content is not None
    lines = [without_reasoning(text, reasoning if role == "assistant" and not already_split else "none")]
    for call in message.tool_calls or []:
        arguments = call.function.arguments
        shown = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
        lines.append(f"[calls {call.function.name} with {shown}]")
    return role, "\n".join(filter(None, lines))


def _transcript(turns: list[tuple[str, str]], usual_role: str) -> str:
    """A lone turn by the usual role is its bare text, so that chat and plain forms get the same reward."""
    if len(turns) == 1 and turns[0][0] == usual_role:
        return turns[0][1]
    return "\n\n".join(f"{role.capitalize()}: {text}" for role, text in turns)
