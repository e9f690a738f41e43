"""Which slots of the K/V pool are in use, and the prefixes that are kept there for later calls."""

from collections.abc import Iterable

import numpy as np

from reward_service.engines.local.job import Ints, Path

MAX_PREFIXES = 256


class Slots:
    """A slot is free when no path names it, so a failed batch or a dropped call has nothing to give back."""

    def __init__(self, capacity: int, kept: int) -> None:
        """Prefixes may hold `kept` slots beside those of the walks."""
        self.capacity, self._kept = capacity, kept
        self._prefixes: dict[bytes, Path] = {}  # least recently used first

    def keep(self, prefix: Path) -> None:
        key = prefix.tokens.tobytes()
        self._prefixes[key] = self._prefixes.pop(key, prefix)
        if len(self._prefixes) > MAX_PREFIXES:
            del self._prefixes[next(iter(self._prefixes))]

    def forget(self) -> None:
        self._prefixes.clear()

    def longest_prefix(self, tokens: Ints, known: Path) -> Path:
        """The longest start of `tokens` that is in `known` or a kept prefix."""
        best = max((known, *self._prefixes.values()), key=lambda path: path.shared_with(tokens))
        return best.first(best.shared_with(tokens))

    def free(self, count: int, walks: Iterable[Path]) -> Ints:
        """Up to `count` slots outside `walks`, evicting prefixes as needed. The lowest come first: they are warm."""
        users = np.zeros(self.capacity, np.int32)
        for path in walks:
            users[path.slots] += 1
        most = min(self.capacity - count, int(np.count_nonzero(users)) + self._kept)
        for path in self._prefixes.values():
            users[path.slots] += 1
        while self._prefixes and np.count_nonzero(users) > most:
            users[self._prefixes.pop(next(iter(self._prefixes))).slots] -= 1
        return np.flatnonzero(users == 0)[:count]
