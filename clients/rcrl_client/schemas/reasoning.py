"""Remove a policy's reasoning from its text, however its model marks it. Adapters and the service both use this."""

import re
from typing import Literal

from .messages import Message

Reasoning = Literal["tagged", "prefilled", "none"]

# A block that comes before the answer, by its opening mark.
_BLOCKS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",  # Kimi
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
}
_OPENING = re.compile(r"\s*(" + "|".join(map(re.escape, _BLOCKS)) + ")")
_CLOSING = re.compile("|".join(map(re.escape, _BLOCKS.values())))
# Gemma's template drops a thought wherever it stands.
_THOUGHT = re.compile(r"<\|channel>thought.*?(?:<channel\|>|\Z)", re.DOTALL)

# gpt-oss, Muse and Inkling write a row of messages, each with a header that says whom it is for.
_STARTS = ("<|start|>", "<|message_model|>")
_ENDS = ("<|end|>", "<|return|>", "<|call|>", "<|eom|>", "<|eot|>", "<|end_message|>", "<|content_model_end_sampling|>")
_CHANNELS = re.compile(
    r"(?:<\|start\|>assistant\s?|<\|message_model\|>)?"
    r"(?:<\|channel\|>|to=[\w.-]{1,200}<\|(?:channel|message)\|>|<\|content_(?:thinking|text)\|>)"
)
_BOUNDARY = re.compile("|".join(map(re.escape, _STARTS + _ENDS)))
_BODY = re.compile(r"<\|message\|>|<\|content_\w{1,40}\|>")
_PRIVATE = re.compile(r"<\|channel\|>analysis|to=self\b|<\|content_thinking\|>")
_CALLEE = re.compile(r"to=(?!(?:self|user)\b)[\w.-]+")
_OPEN_CHANNELS = ("<|channel|>analysis<|message|>", "to=self<|message|>", "<|content_thinking|>")

_PROMPT_ENDING = 2000  # Characters.

# Tokens that a decoder must keep, special or not, for `without_reasoning` to find the reasoning.
BLOCK_MARKS = frozenset({*_BLOCKS, *_BLOCKS.values(), "<|channel>"})
CHANNEL_MARKS = frozenset(
    {*_STARTS, *_ENDS, "<|channel|>", "<|message|>", "<|constrain|>", "<|content_thinking|>", "<|content_text|>"}
)


def without_reasoning(text: str, reasoning: Reasoning = "tagged", prompt: str = "") -> str:
    """The answer in one turn of the policy's. Reasoning that never ends leaves none.

    `prompt` is the text that the turn continues, which may have opened the reasoning. `prefilled` says that it did.
    """
    text = text.strip()
    if reasoning == "none":
        return text
    if not (_OPENING.match(text) or _CHANNELS.match(text)):
        if opening := _left_open(prompt, text):
            text = opening + text
        elif reasoning == "prefilled":
            text = text[closing.end() :] if (closing := _CLOSING.search(text)) else ""
    if _CHANNELS.match(text):
        text = "\n\n".join(filter(None, map(_public_part, _BOUNDARY.split(text))))
    elif text.startswith("analysis") and "assistantfinal" in text:  # gpt-oss, decoded without its special tokens.
        text = text.partition("assistantfinal")[2]
    return _after_blocks(_THOUGHT.sub("", text))


def message_answer(message: Message, reasoning: Reasoning = "tagged", prompt: str = "") -> str:
    """`without_reasoning` for an assistant's message, whose reasoning a parser may have taken out already."""
    text, split = message.text, message.reasoning_content
    # Parsers also write "" when they found nothing, so that proves a split only if no block ends in the text.
    if reasoning != "none" and (split or message.refusal or (split == "" and not _CLOSING.search(text))):
        return without_reasoning(text)
    return without_reasoning(text, reasoning, prompt)


def _left_open(prompt: str, text: str) -> str:
    """The mark with which `prompt` opened reasoning that `text` continues, or ""."""
    ending = prompt[-_PROMPT_ENDING:].rstrip()
    for opening in (*_BLOCKS, *_OPEN_CHANNELS):
        if ending.endswith(opening):
            return opening
    # A prompt may also write the block's first words. One that only mentions the mark does not start a line with it.
    for opening, closing in _BLOCKS.items():
        before, found, words = ending.rpartition(opening)
        begun = found and before.endswith(("\n", ">", "]")) and closing not in words and "<" not in words
        if begun and closing in text and opening not in text.partition(closing)[0]:
            return opening
    return ""


def _after_blocks(text: str) -> str:
    start = 0
    while opening := _OPENING.match(text, start):
        closing = _BLOCKS[opening[1]]
        if (end := text.find(closing, opening.end())) < 0:
            return ""
        start = end + len(closing)
    return text[start:].strip()


def _public_part(message: str) -> str:
    """One message of a row: nothing if it is reasoning, and a call with its recipient."""
    body = _BODY.search(message)
    header = message[: body.end()] if body else message
    if not body:  # A header that was cut short, or text outside any message.
        cut = _PRIVATE.search(header) or header.lstrip().startswith(("assistant", "to=", "<|channel|>"))
        return "" if cut else message.strip()
    if callee := _CALLEE.search(header):
        return f"{callee[0]} {message[body.end() :].strip()}"
    return "" if _PRIVATE.search(header) else message[body.end() :].strip()
