"""Counts of the judge's work, for `/metrics` and the dashboard."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rcrl_client.schemas import Result


class Activity:
    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self._busy_seconds = 0.0
        self._busy_since = 0.0
        self._working = 0

    @contextmanager
    def working(self) -> Iterator[None]:
        if not self._working:
            self._busy_since = time.monotonic()
        self._working += 1
        try:
            yield
        finally:
            self._working -= 1
            now = time.monotonic()
            self._busy_seconds += now - self._busy_since
            self._busy_since = now

    def add(self, result: Result) -> None:
        usage = result.usage
        self.totals.update(
            groups=1,
            verdicts=usage.verdicts,
            prompt_tokens=usage.prompt_tokens,
            computed_tokens=usage.computed_tokens or 0,
        )

    def verdicts_per_second(self) -> float | None:
        verdicts = self.totals["verdicts"] + self.totals["progress_verdicts"]
        return verdicts / self._busy_seconds if verdicts and self._busy_seconds else None
