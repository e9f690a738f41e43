"""Time all that users wait for but the judge's model: `python -m benchmarks.service [SECTION...]`.

The service runs on one core, with its store and its log on, and the load comes from another. The last line is JSON.
"""

import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import psutil

from benchmarks.judge.workload import WORDS
from rcrl_client.schemas import RunSettings
from rcrl_client.tally import Means
from reward_service.curriculum.plan import Plan
from reward_service.monitoring.rows import ProgressRow, StepRow
from reward_service.runs.records import RunRecord
from reward_service.store.backend import RECORD, Changes
from reward_service.store.opening import open_backend
from tests.processes import PYTHON, RedisServer, Service

_random, _steps = random.Random(0), count(1200)


def group(size=8, words=500, **fields):
    """A new group at the last stage, so 13 criteria. Each is a step of its own, the costliest case for the store."""
    rollouts = [" ".join(_random.choices(WORDS.split(), k=words)) for _ in range(size)]
    return {"prompt": "Write a story.", "completions": rollouts, "step": next(_steps), **fields}


@contextmanager
def service(store="sqlite", *, tokenizer=False):
    with tempfile.TemporaryDirectory() as name, RedisServer(Path(name)) as redis:
        folder = Path(name)
        location = redis.url if store == "redis" else str(folder / "rcrl.db")
        server = Service(folder, store=location)
        one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
        server.command = [*one_core, PYTHON, "-m", "benchmarks.service.instant", *["--no-tokenizer"] * (not tokenizer)]
        server.store = location
        with server:
            yield server


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_ms(work, repeats=5):
    return round(1000 * statistics.median(timed(work) for _ in range(repeats)), 1)


def send(server, bodies):
    """Post each in turn on one connection, and return the latencies."""
    connection = HTTPConnection("127.0.0.1", server.port)

    def post(body):
        connection.request("POST", "/score_group", body)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        response.read()

    return [timed(lambda body=body: post(body)) for body in bodies]


def bodies(groups, **shape):
    return [json.dumps(group(**shape)).encode() for _ in range(groups)]


def load(server, groups=400, **shape):
    send(server, bodies(groups // 4, **shape))
    latencies, shares = send(server, bodies(groups // 2, **shape)), [bodies(groups // 8, **shape) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        seconds = timed(lambda: list(threads.map(lambda share: send(server, share), shares)))
    return {"median_ms": round(1000 * statistics.median(latencies), 2), "groups_per_second": round(groups / seconds)}


def groups():
    figures = {}
    with service() as server:
        figures["sqlite"] = load(server)
        figures["sqlite, swiss"] = load(server, mode="swiss")
        figures["sqlite, 5,000 tokens"] = load(server, 80, words=5000)
        figures["sqlite, G = 128, swiss"] = load(server, 16, size=128, mode="swiss")
    with service("redis") as server:
        figures["redis"] = load(server)
    return figures


def tokenising():
    with service(tokenizer=True) as server:
        return {f"{words} tokens": load(server, 120_000 // words, words=words) for words in (500, 5000)}


def batches():
    with service() as server, server.client() as client:
        batch = [group() for _ in range(1024)]
        figures = {"score_groups_1024_seconds": round(timed(lambda: client.score_groups(batch)), 2)}
        figures["service_mb"] = psutil.Process(server.process.pid).memory_info().rss >> 20
        for lines in 1, 1024:
            file = server.log.with_name("groups.jsonl")
            file.write_bytes(b"\n".join(bodies(lines)))
            seconds = timed(lambda file=file: python("-m", "reward_service", "score", file, "--url", server.url))
            figures[f"rcrl_score_{lines}_seconds"] = round(seconds, 2)
    return figures


def history(steps=100_000):
    async def fill(location):
        signs = Means()
        signs.add({f"sign_{number}": _random.random() for number in range(14)})
        step = StepRow(groups=1, sums=signs.sums).model_dump_json()
        probe = ProgressRow(judge="fake", prompts=signs, criteria=signs).model_dump_json()
        rows = {("steps", str(n)): step for n in range(steps)} | {
            ("progress", str(n)): probe for n in range(0, steps, 25)
        }
        async with open_backend(location) as backend:
            record = {RECORD: RunRecord.of(Plan.of(RunSettings())).model_dump_json(by_alias=True)}
            assert await backend.write("default", None, Changes(rows=rows | record))

    figures = {}
    for store in "sqlite", "redis":
        with service(store) as server, server.client() as client:
            asyncio.run(fill(server.store))
            assert client.history("default").steps[-1].step == steps - 1
            figures[store] = {"history_ms": median_ms(lambda client=client: client.history("default"))}
            figures[store] |= load(server, 160)
    return figures


def python(*arguments):
    subprocess.run([PYTHON, *arguments], check=True, capture_output=True)


def starts():
    return {
        "python_ms": median_ms(lambda: python("-c", "")),
        "import_rcrl_client_ms": median_ms(lambda: python("-c", "import rcrl_client")),
        "rcrl_help_ms": median_ms(lambda: python("-m", "reward_service", "--help")),
    }


if __name__ == "__main__":
    sections = {section.__name__: section for section in (groups, tokenising, batches, history, starts)}
    results = {}
    for name in sys.argv[1:] or sections:
        results[name] = sections[name]()
        print(name, json.dumps(results[name], indent=2), flush=True)
    print(json.dumps(results))
