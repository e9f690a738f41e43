"""How fast to send to a server that limits its rate: as fast as it lately took requests, and now and then faster."""

import math
from collections import deque

_ENGAGE = 4  # refusals in a second; fewer cost less than a pace would
_MEMORY = 8  # seconds that the best rate is trusted, and between two tries at a higher one
_LEAST_STEP, _STEP, _BOLD_STEP = 0.03, 0.25, 1.0  # how much more a try sends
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
        self._gain, self._step = 1.0, _STEP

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
        # A limit that allows no burst refuses every other request once it is passed, so such a try ends at once.
        if self._gain > 1 and self._refused >= max(min(_ENGAGE, self.rate / 4), self._sent / 3):
            self.rate, self._gain = max(self.rate / self._gain, _LEAST_RATE), 1.0
            self._sent = self._refused = 0
            self._seconds = -1 if self._step > _LEAST_STEP else 0
            self._step = max(self._step / 2, _LEAST_STEP)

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
        if accepted > (1 + 0.4 * self._step) * max(self._accepted, default=0):
            calm = now - self._refused_at >= _CALM
            self._gain = 1 + (_BOLD_STEP if calm and self._step == _STEP else self._step)
            self._step = min(self._step * (1 + calm), _STEP)
        else:
            self._gain = 1.0 if self._seconds % _MEMORY else 1 + self._step
