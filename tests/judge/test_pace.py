"""The pace against rate limiters, on a simulated clock."""

import heapq
import random

import pytest

from reward_service.engines.pace import Pace
from tests.fakes.engine_server import Limiter


def simulate(allows, seconds=60, slots=64, latency=0.2, wait=1.0):
    """When requests were accepted, and how many were refused. One that is refused keeps its slot while it waits."""
    pace, ready, now, accepted, refused = Pace(), [0.37] * slots, 0.0, [], 0
    while (now := max(now, heapq.heappop(ready))) < seconds:
        while delay := pace.delay(now):
            now += delay + 1e-9
        if taken := allows(now):
            accepted.append(now)
        else:
            refused += 1
            pace.refused(now, wait)
        heapq.heappush(ready, now + (latency if taken else wait))
    return accepted, refused


@pytest.mark.parametrize("kind", ["window", "bucket"])
@pytest.mark.parametrize("rate", [10, 20, 50, 100])
def test_it_reaches_90_percent_of_a_limit_and_most_requests_are_taken(kind, rate):
    accepted, refused = simulate(Limiter(rate, kind).allows)
    assert len(accepted) >= 0.9 * 60 * rate
    assert refused <= 2 * 64 + 0.25 * len(accepted)


@pytest.mark.parametrize("rate", [10, 20, 37, 50, 70])
def test_it_reaches_90_percent_of_a_limit_that_allows_no_burst(rate):
    last = -1.0

    def allows(now):
        nonlocal last
        if taken := now - last >= 1 / rate:
            last = now
        return taken

    assert len(simulate(allows)[0]) >= 0.9 * 60 * rate


def test_it_follows_a_limit_down_and_up_again():
    high, low = Limiter(100, "window"), Limiter(10, "window")
    accepted, refused = simulate(lambda now: (low if 20 < now < 40 else high).allows(now), seconds=90)
    assert sum(moment > 60 for moment in accepted) >= 0.9 * 30 * 100
    assert refused <= 0.3 * len(accepted)


def test_refusals_at_random_do_not_slow_it_further():
    luck = random.Random(0)
    accepted, _ = simulate(lambda _: luck.random() > 0.1)
    assert len(accepted) >= 0.9 * 60 * 64 * 0.9 / (0.9 * 0.2 + 0.1 * 1)


def test_a_server_that_takes_nothing_is_left_alone_for_as_long_as_it_asks():
    _, refused = simulate(lambda _: False, seconds=600, wait=30)
    assert refused <= 3 * 64
