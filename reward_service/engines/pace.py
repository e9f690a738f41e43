"""How fast to send to a server that limits its rate: as fast as it lately took requests, and now and then faster."""

import math
from collections import deque

_ENGAGE = 4  # refusals in a second; fewer cost less than a pace would
_MEMORY = 8  # seconds that the best rate is trusted, and between two tries at a higher one
_GAIN, _BOLD_GAIN = 1.25, 2.0
_CALM = 3.0  # seconds without a refusal, after which a try is bold
_LEAST_RATE = 1.0
_CATCH_UP = 0.05  # seconds; timers fire late
_FORGET = 60.0  # seconds without a refusal


class Pace:
    """Times are in seconds. Going by what was accepted, and not by refusals, keeps random ones from slowing it."""

    def __init__(self) -> None:
        self.rate = math.inf
        self._next = self._second_ends = self._refused_at = self._lifts_at = -math.inf
        self._sent = self._refused = self._seconds = 0
        self._accepted: deque[float] = deque(maxlen=_MEMORY)
        self._gain = 1.0

    def delay(self, now: float) -> float:
        """How long to wait before asking again. 0 means that a request may go now, and counts it."""
        if now >= self._second_ends and self._sent:
            self._adapt(now)
            self._sent = self._refused = 0
        if now < self._next:
            return self._next - now
        if not self._sent:
            self._second_ends = now + 1
        self._sent += 1
        self._next = max(self._next, now - _CATCH_UP) + 1 / self.rate
        return 0

    def refused(self, now: float, wait: float) -> None:
        self._refused += 1
        self._refused_at, self._lifts_at = now, now + wait

    def _adapt(self, now: float) -> None:
        seconds = min(now - self._second_ends, 1 / self.rate) + 1
        sent, accepted = self._sent / seconds, max(self._sent - self._refused, 0) / seconds
        lowest = max((self.rate if self.rate < math.inf else sent) / 2, _LEAST_RATE)
        if now - self._refused_at > _FORGET:
            self.rate = math.inf
            self._accepted.clear()
        elif self.rate == math.inf and accepted and self._refused < _ENGAGE:
            pass
        elif accepted < sent * 2 / 3:
            self.rate, self._gain = max(accepted, lowest), 1.0
            self._accepted.clear()
            if not accepted:
                self._next = max(self._next, self._lifts_at)
        elif self._refused or sent > 0.8 * self.rate:  # A second with little to send says nothing of the limit.
            self._choose_gain(now, accepted)
            self._accepted.append(accepted)
            self.rate = max(max(self._accepted) * self._gain, lowest)

    def _choose_gain(self, now: float, accepted: float) -> None:
        self._seconds += 1
        if accepted > 1.1 * max(self._accepted, default=0):
            self._gain = _GAIN if now - self._refused_at < _CALM else _BOLD_GAIN
        else:
            self._gain = 1.0 if self._seconds % _MEMORY else _GAIN
