"""A layout in one tokenizer's tokens and chat template."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from reward_service.engines.base import Segment
from reward_service.errors import StartupError

from .escape import Escaper
from .layout import Layout
from .questions import Question

_SLOT, _ANSWER = "@@rcrl-slot@@", "@@rcrl-answer@@"
# Some templates print today's date, which would change every verdict and fingerprint at midnight.
_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FIXED_DATE = datetime(2025, 1, 1)


@dataclass(frozen=True)
class TokenLayout:
    frames: tuple[Segment, ...]  # around the task, each rollout and the criterion; a label comes after the last
    labels: tuple[int, ...]

    @property
    def overhead(self) -> int:
        return sum(map(len, self.frames))


class Encoder:
    def __init__(self, model: str, tokenizer: Any) -> None:
        self._model = model
        self._tokenizer = tokenizer
        if not tokenizer.is_fast:
            raise StartupError(f"{model} has no tokenizer.json. Use another --model, or serve it with --engine openai.")
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()  # a tokenizer's file can ask for both
        self._backend.no_padding()
        # Runs of white space, which some tokenizers list as added tokens, are ordinary text.
        added = {token: id for token, id in tokenizer.get_added_vocab().items() if token.replace("\u2581", "").strip()}
        self._escape = Escaper(token.strip() for token in added)
        self._reserved = set(added.values())
        if tokenizer.unk_token_id not in (tokenizer.eos_token_id, tokenizer.bos_token_id):
            self._reserved.discard(tokenizer.unk_token_id)

    def untrusted(self, text: str, limit: int) -> Segment:
        """At most `limit` tokens. Tokenising takes hundreds of bytes a token, so a huge text is read only that far."""
        size = 2 * limit
        while len(tokens := self._escaped(text[:size])) < limit and size < len(text):
            size *= 2
        return tokens[:limit]

    def trusted(self, text: str) -> Segment:
        return self._encode([text])[0]

    def layout(self, layout: Layout) -> TokenLayout:
        frames = self._up_to_the_answer(layout.question(_SLOT, [_SLOT] * (len(layout.frames) - 2))).split(_SLOT)
        if len(frames) != len(layout.frames):
            raise StartupError(f"The chat template of {self._model} drops or repeats the message. Use another --model.")
        before, after = layout.answer
        frames[-1] += before
        # Tokenizers differ on whether the space before a label is part of it; whole answers settle that.
        answers = self._encode([f"{after} {label}" for label in layout.labels])
        labels = tuple(answer[-1] for answer in answers)
        if len({answer[:-1] for answer in answers}) != 1 or len(set(labels)) != len(labels):
            raise StartupError(
                f"The tokenizer of {self._model} has no single token for each of {', '.join(layout.labels)}. "
                "Use another --model, or serve this one with --engine openai."
            )
        return TokenLayout((*self._encode(frames), answers[0][:-1]), labels)

    def question(self, question: Question) -> TokenLayout:
        message, begun, labels = question.begun(_SLOT, _SLOT)
        before, between, after = (self._up_to_the_answer(message) + begun).split(_SLOT)
        yes, no = self._encode([f"{after} {label}" for label in labels])
        fork = next(at for at, (one, other) in enumerate(zip(yes, no, strict=False)) if one != other)
        return TokenLayout((*self._encode([before, between]), yes[:fork]), (yes[fork], no[fork]))

    def _escaped(self, text: str) -> Segment:
        escaped = self._escape(text)
        [tokens] = self._encode([escaped])
        if not self._reserved.isdisjoint(tokens):  # the tokenizer's normaliser made one from look-alikes
            [tokens] = self._encode([escaped.encode("ascii", "xmlcharrefreplace").decode()])
        return tokens

    def _up_to_the_answer(self, message: str) -> str:
        """A template's generation prompt may stop where the model would pick a channel, or start to think."""
        asked = [{"role": "user", "content": message}]
        prompt = self._render(asked, True)
        answered, found, _ = self._render([*asked, {"role": "assistant", "content": _ANSWER}], False).partition(_ANSWER)
        if found and answered.startswith(prompt):
            return answered
        return prompt + "\n</think>\n\n" if prompt.rstrip().endswith("<think>") else prompt

    def _render(self, messages: list[dict[str, str]], add_generation_prompt: bool) -> str:
        if not self._tokenizer.chat_template:
            raise StartupError(f"{self._model} has no chat template. Give --model an instruction-tuned model.")
        template = self._tokenizer.get_chat_template()
        text: str = self._tokenizer.apply_chat_template(
            messages,
            chat_template=_NOW.sub(lambda call: repr(_FIXED_DATE.strftime(call[2])), template),
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            enable_thinking=False,
            thinking=False,
        )
        return text

    def _encode(self, texts: list[str]) -> list[Segment]:
        # The backend's own call skips the offsets and wrapping that a verdict has no use for.
        return [tuple(each.ids) for each in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
