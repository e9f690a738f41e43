"""Timers around the stages of the local engine."""

import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from benchmarks.judge.rig import FLOATS
from reward_service.engines.local import linear, tiled
from reward_service.engines.local.lanes import lane_count
from reward_service.engines.local.operations import has_simd


@contextmanager
def stage_timers():
    """Yields {stage: seconds in an average lane}, which fills as the engine works."""
    kinds = {
        linear.Linear: "linear",
        linear.Gated: "linear",
        tiled.TiledAttention: "attention",
        torch.nn.Linear: "head",
    }
    if has_simd(torch.device("cpu"), FLOATS):
        from reward_service.engines.local.simd import attention
        from reward_service.engines.local.simd import linear as ours

        kinds |= {ours.Linear: "linear", ours.Gated: "linear", attention.SimdAttention: "attention"}
    stages = {(kind, "__call__"): stage for kind, stage in kinds.items()} | {(threading.Barrier, "wait"): "waiting"}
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
