"""Threads that each take a share of a batch's rows through the whole model.

Splitting each operation across cores makes them meet thousands of times a batch, and wait while Python prepares the
next one. Lanes meet once a layer and sleep when they wait, so they also keep their pace on cores that a trainer shares.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

Share = TypeVar("Share")
Result = TypeVar("Result")


def lane_count(device: torch.device) -> int:
    """At most four, since they share the interpreter. Beyond that, each lane has several cores."""
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    return max(count for count in (1, 2, 3, 4) if threads % count == 0)


class Lanes:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "judge-lane")
        if count > 1:
            threads = torch.get_num_threads()
            self._together(_use_threads, [max(1, threads // count)] * count)
            torch.set_num_threads(threads)  # or threads that start later would inherit a lane's number

    def run(self, task: Callable[[Share, Callable[[], object]], Result], shares: Sequence[Share]) -> list[Result]:
        """Call `task(share, meet)` for all shares at once. `meet` returns when every lane has called it."""
        return [task(shares[0], lambda: None)] if self.count == 1 else self._together(task, shares)

    def _together(self, task: Callable[[Share, Callable[[], object]], Result], shares: Sequence[Share]) -> list[Result]:
        barrier = threading.Barrier(len(shares))

        def lane(share: Share) -> Result:
            try:
                with torch.inference_mode():
                    return task(share, barrier.wait)
            except BaseException:
                barrier.abort()
                raise

        futures = [self._pool.submit(lane, share) for share in shares]
        wait(futures)
        for future in futures:
            if not isinstance(future.exception(), threading.BrokenBarrierError):
                future.result()  # raises the cause, not its echo in another lane
        return [future.result() for future in futures]


def _use_threads(count: int, meet: Callable[[], object]) -> None:
    torch.get_num_threads()  # torch sets a thread's number on first use, which would undo ours
    torch.set_num_threads(count)
    meet()
