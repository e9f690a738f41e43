"""Many clients score a counted run on an instant judge while the service and Redis are killed.

    python -m benchmarks.soak [--store redis|sqlite] [--groups 20000] [--clients 64]

The last line is JSON. The exit status is 1 if a group was lost, counted twice or given another reward than a calm
service gives, or if memory grew.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from rich.console import Console
from rich.progress import Progress

from rcrl_client import AsyncClient
from tests.faults.conftest import DURABLE, instant_service
from tests.faults.training import Recording
from tests.processes import RedisServer

GROUPS_PER_STEP = 16
STAGES = 13
# As shares of the run. A restart resets memory, so the service is then left alone for long enough to show a leak.
SERVICE_KILLS = 0.05, 0.1, 0.15, 0.2, 0.25, 0.97
REDIS_KILLS = 0.08, 0.22, 0.4, 0.6, 0.8
MEMORY_FROM, MEMORY_TO = 0.35, 0.95
MOST_GROWTH = 0.05
WORDS = ["good", "storm", "lamp", "keeper", "the", "a", "harbour", "night", "and", "salt", "rowed", "home"]


def group(number):
    draw = random.Random(number)
    rollouts = [" ".join(draw.choices(WORDS, k=40)) for _ in range(8)]
    return {"prompt": f"Write story {number}.", "completions": rollouts}


class Soak:
    def __init__(self, service, redis, groups):
        self.service, self.redis, self.groups = service, redis, groups
        self.settings = {"steps_per_stage": max(1, groups // GROUPS_PER_STEP // STAGES)}
        self.replies = {}  # a group's number: its step, stage and rewards
        self.retried = set()
        self.failures, self.kills = Counter(), Counter()
        self.memory = []  # MiB, at each hundredth of the run between MEMORY_FROM and MEMORY_TO

    async def run(self, clients):
        async with AsyncClient(self.service.url) as client:
            run = await client.put_run("soak", groups_per_step=GROUPS_PER_STEP, **self.settings)
            numbers = iter(range(self.groups))
            await asyncio.gather(
                *(self._score(numbers, run.fingerprint) for _ in range(clients)),
                self._kill(),
                self._watch(),
            )
            return await client.get_run("soak"), await client.history("soak", points=10_000)

    async def wrong_rewards(self, calm):
        """Of the groups that met a failure, and every tenth other: how many were checked, and how many differ."""
        numbers = sorted(self.retried | set(range(0, self.groups, 10)))
        async with AsyncClient(calm.url) as client:
            await client.put_run("calm", **self.settings)
            expected = await client.score_groups(
                [group(number) | {"run": "calm", "step": self.replies[number][0]} for number in numbers]
            )
        wrong = sum(self.replies[number] != _kept(result) for number, result in zip(numbers, expected, strict=True))
        return len(numbers), wrong

    async def _score(self, numbers, fingerprint):
        transport = Recording()
        async with AsyncClient(self.service.url, transport=transport) as client:
            for number in numbers:
                result = await client.score_group(**group(number), run="soak", fingerprint=fingerprint)
                self.replies[number] = _kept(result)
                if transport.failures:
                    self.retried.add(number)
                    self.failures.update(transport.failures)
                    transport.failures.clear()

    async def _kill(self):
        """One at a time, because the service refuses to start without its store."""
        plan = [(share, "service") for share in SERVICE_KILLS] + [(share, "redis") for share in REDIS_KILLS]
        for share, name in sorted(plan):
            if server := getattr(self, name):
                await self._reach(share)
                server.kill()
                self.kills[name] += 1
                await asyncio.sleep(0.3)
                await asyncio.to_thread(server.start)

    async def _watch(self):
        with Progress(console=Console(stderr=True), transient=True) as progress:
            for percent in progress.track(range(1, 101), description="Scoring"):
                await self._reach(percent / 100)
                if MEMORY_FROM <= percent / 100 <= MEMORY_TO:
                    self.memory.append(psutil.Process(self.service.process.pid).memory_info().rss / 2**20)

    async def _reach(self, share):
        while len(self.replies) < share * self.groups:
            await asyncio.sleep(0.02)


def _kept(result):
    return result.step, result.stage.index, result.rewards


def measure(store, groups, clients):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(RedisServer(folder, *DURABLE)) if store == "redis" else None
        service = stack.enter_context(instant_service(folder, store=redis.url if redis else folder / "soak.db"))
        soak, started = Soak(service, redis, groups), time.monotonic()
        run, history = asyncio.run(soak.run(clients))
        seconds = time.monotonic() - started
        store_bytes = (
            psutil.Process(redis.process.pid).memory_info().rss if redis else (folder / "soak.db").stat().st_size
        )
        checked, wrong = asyncio.run(soak.wrong_rewards(stack.enter_context(instant_service(folder))))

    due = Counter(number // GROUPS_PER_STEP for number in range(groups))
    stored = Counter({row.step: row.groups for row in history.steps})
    replied = Counter(step for step, _, _ in soak.replies.values())
    early, late = median(soak.memory[:10]), median(soak.memory[-10:])
    return {
        "store": store,
        "groups": groups,
        "clients": clients,
        "kills": soak.kills,
        "failures_retried": soak.failures,
        "counted": run.groups,
        "lost": (due - stored).total(),
        "counted_twice": (stored - due).total(),
        "at_a_wrong_step": (replied - due).total(),
        "rewards_checked": checked,
        "rewards_wrong": wrong,
        "memory_mib": {"early": round(early, 1), "late": round(late, 1), "most": round(max(soak.memory), 1)},
        "memory_growth": round(late / early - 1, 4),
        "store_mib": round(store_bytes / 2**20, 1),
        "seconds": round(seconds, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", choices=["redis", "sqlite"], default="redis")
    parser.add_argument("--groups", type=int, default=20_000)
    parser.add_argument("--clients", type=int, default=64)
    options = parser.parse_args()
    if not 1 <= options.clients <= options.groups / 50 or options.groups > 10_000 * GROUPS_PER_STEP:
        parser.error(f"give each client 50 groups or more, and at most {10_000 * GROUPS_PER_STEP} in all")
    found = measure(options.store, options.groups, options.clients)
    print(json.dumps(found))
    faults = (found[name] for name in ("lost", "counted_twice", "at_a_wrong_step", "rewards_wrong"))
    sys.exit(any(faults) or found["counted"] != found["groups"] or found["memory_growth"] > MOST_GROWTH)


if __name__ == "__main__":
    main()
