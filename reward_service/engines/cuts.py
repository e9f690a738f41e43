"""Catch a chat server that drops what does not fit, by whether its count of tokens grows with the prompt.

Such a server reports one count for all that it cuts: its context, or half of it (Ollama).
"""

import asyncio
import random
from collections.abc import Awaitable, Callable

from .base import BadReply
from .complaints import Overflow

_NEVER_CUT = 500  # tokens
_LEAST_PADDING = 64  # words
_SLACK = 8  # tokens
# Each is a token at least. They are shuffled because some providers refuse a prompt that repeats itself.
_WORDS = ("time", "year", "people", "water", "house", "world", "hand", "place", "work", "week", "point", "number")

Count = Callable[[str], Awaitable[int]]


class CutWatch:
    """Of one server. A sound one is asked once more each time that prompts grow by half."""

    def __init__(self) -> None:
        self.whole_below = _NEVER_CUT  # It takes a prompt of fewer tokens whole.
        self._cuts_to: int | None = None
        self._longest_whole = 0  # in characters, of those that were in doubt
        self._lock = asyncio.Lock()

    async def require_whole(self, message: str, tokens: int, count: Count) -> None:
        """Raises `Overflow` if the server cut `message`, of which it reported `tokens`. `count` sends another."""
        if tokens < _NEVER_CUT:
            return
        if self._cuts_to is None and tokens >= self.whole_below:
            async with self._lock:
                if self._cuts_to is None and tokens >= self.whole_below:
                    await self._explore(message, tokens, count)
        # Fewer tokens than words is no proof: some servers estimate their count, or leave out what they have cached.
        if self._cuts_to is None and tokens >= len(message.split()):
            return
        # A whole prompt may have that count by chance, and a server may cut by another rule.
        if abs(tokens - (self._cuts_to or 0)) <= _SLACK or len(message) > self._longest_whole:
            if await count(_padded(message, _LEAST_PADDING)) <= tokens + 2 * _SLACK:
                raise Overflow
            self._longest_whole = max(self._longest_whole, len(message))

    async def _explore(self, message: str, tokens: int, count: Count) -> None:
        words = 2 * tokens
        while words >= _LEAST_PADDING:
            try:
                padded = await count(_padded(message, words))
            except (Overflow, BadReply) as error:
                if (words := words // 2) < _LEAST_PADDING and isinstance(error, BadReply):
                    raise
                continue
            if padded < tokens + 0.75 * words:
                self._cuts_to = padded
            # A server that refused a longer prompt does not halve one.
            self.whole_below = padded // 2 if words == 2 * tokens else padded
            return
        self.whole_below = tokens + _LEAST_PADDING


def _padded(message: str, words: int) -> str:
    """With new words each time, so that no cache holds them."""
    return f"{' '.join(random.Random().choices(_WORDS, k=words))}\n\n{message}"
