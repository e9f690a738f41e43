"""Timers around the stages of the local engine."""

import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from reward_service.engines.local.decoder import Decoder
from reward_service.engines.local.lanes import lane_count
from reward_service.engines.local.operations import ONEDNN, has_simd, simd


@contextmanager
def stage_timers():
    """Yields {stage: seconds in an average lane}, which fills as the engine works."""
    stages = {(Decoder, "_logprobs"): "head", (threading.Barrier, "wait"): "waiting"}
    for operations in [ONEDNN, simd()] if has_simd(torch.empty(0).bfloat16()) else [ONEDNN]:
        products = [(operations.linear, "__call__"), (operations.linear, "plus"), (operations.gated, "__call__")]
        stages |= dict.fromkeys(products, "linear") | {(operations.attention, "__call__"): "attention"}
    seconds, lanes, lock = defaultdict(float), lane_count(torch.device("cpu")), threading.Lock()

    def timing(method, stage):
        def timed(*arguments):
            start = time.perf_counter()
            result = method(*arguments)
            with lock:
                seconds[stage] += (time.perf_counter() - start) / lanes
            return result

        return timed

    with ExitStack() as patches:
        for (owner, name), stage in stages.items():
            patches.enter_context(patch.object(owner, name, timing(getattr(owner, name), stage)))
        yield seconds
