"""From a trainer's tokens to turns, with each turn's reasoning removed."""

import re
from collections.abc import Sequence
from itertools import compress, groupby
from typing import Any

from ..schemas import Reasoning, without_reasoning
from ..schemas.reasoning import BLOCK_MARKS, CHANNEL_MARKS
from .rollouts import SampledRollout, Turn, spoken

ENDING_TOKENS = 256  # Of a prompt: enough to see whether it opened the reasoning.


class RolloutDecoder:
    """Trainers skip special tokens, which erases the marks of reasoning. This drops them only once they are read."""

    def __init__(self, tokenizer: Any, reasoning: Reasoning = "tagged") -> None:
        self._tokenizer, self.reasoning = tokenizer, reasoning
        added = tokenizer.added_tokens_decoder
        self._special = {*tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
        marks = {number: added[number].content for number in self._special & added.keys()}
        self._stops = self._special - {number for number, text in marks.items() if text in BLOCK_MARKS}
        self._dropped = self._stops - {number for number, text in marks.items() if text in CHANNEL_MARKS}
        self._spent = re.compile("|".join(map(re.escape, CHANNEL_MARKS.intersection(marks.values()))) or "(?!)")

    def words(self, tokens: Sequence[int]) -> str:
        """Text that is not the policy's."""
        return self._decode([token for token in tokens if token not in self._special]).strip()

    def ending(self, tokens: Sequence[int]) -> str:
        """The end of a prompt, as the policy saw it."""
        return self._decode(tokens[-ENDING_TOKENS:])

    def stopped(self, tokens: Sequence[int]) -> bool:
        """Whether the policy ended its turn itself."""
        return bool(tokens) and tokens[-1] in self._stops

    def answer(self, tokens: Sequence[int], prompt: str) -> str:
        """One turn of the policy's, which continues the text `prompt`."""
        text = self._decode([token for token in tokens if token not in self._dropped])
        return self._spent.sub("", without_reasoning(text, self.reasoning, prompt)).strip()

    def rollout(
        self, tokens: Sequence[int], prompt: str, mask: Sequence[int] | None = None, *, unfinished: bool = False
    ) -> SampledRollout:
        """`mask` is 0 for the tokens that a tool or an environment wrote. Those become turns of their own."""
        if mask is None or all(mask):
            return SampledRollout([spoken(self.answer(tokens, prompt))], tokens, unfinished)
        turns: list[Turn] = []
        for own, pairs in groupby(zip(tokens, mask, strict=True), key=lambda pair: bool(pair[1])):
            turn = [token for token, _ in pairs]
            if own:
                turns.append(spoken(self.answer(turn, prompt)))
            else:
                turns.append({"role": "tool", "content": self.words(turn)})
                prompt = self.ending(turn)  # It holds the template's start of the next turn.
        return SampledRollout(turns if any(mask) else [*turns, spoken("")], list(compress(tokens, mask)), unfinished)

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))
