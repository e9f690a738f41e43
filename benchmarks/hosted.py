"""What a hosted judge's faults cost, and how runs share judge servers: `python -m benchmarks.hosted [SECTION...]`.

The service and each fake model server are processes of their own, with default settings. Each line is JSON.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from rcrl_client import Result
from tests.processes import FakeEngineServer, Service, wait_until

_numbers = count()


def group(size=8, criteria=13, padding=0, **fields):
    """By default, 728 verdicts. `padding` is reasoning, which travels to the service and is not shown to the judge."""
    thought = f"<think>{'x' * (padding // size)}</think>" if padding else ""
    return {
        "prompt": f"Write story {next(_numbers)}.",
        "completions": [f"{thought}A {'good ' * merit}story." for merit in range(size)],
        "criteria": [f"has quality {number}" for number in range(criteria)],
    } | fields


@contextmanager
def judged_by(servers=1, **control):
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        engines = [stack.enter_context(FakeEngineServer(Path(name))) for _ in range(servers)]
        for engine in engines:
            engine.control(root=None, context=10**6)
        urls = ",".join(engine.url for engine in engines)
        service = stack.enter_context(Service(Path(name), engine="openai", engine_url=urls))
        for engine in engines:
            engine.control(**control)
        yield stack.enter_context(service.client()), engines


def bill(client, engines, groups):
    def totals():
        return sum(engine.paid() for engine in engines), sum(engine.control()["requests"] for engine in engines)

    before, started = totals(), time.perf_counter()
    results = [result for result in client.score_groups(groups) if isinstance(result, Result)]
    seconds = time.perf_counter() - started
    paid, requests = (now - then for now, then in zip(totals(), before, strict=True))
    verdicts = sum(result.usage.verdicts for result in results)
    counts = {"refused": len(groups) - len(results), "verdicts": verdicts, "paid": paid, "requests": requests}
    return counts | {"extra_paid": round(paid / verdicts - 1, 4), "seconds": round(seconds, 2)}


def faults():
    """Four groups. In the two cases with a trigger, one of them has a rollout that always meets the fault."""
    unsure = {"fault": "reply", "choice": {"message": {"content": "Hard to say"}}}
    cases = {
        "1% hard to say": unsure | {"share": 0.01},
        "a tie": unsure | {"trigger": "taboo"},
        "a content filter": {"fault": "error", "error": (400, {"error": "content_filter"}, {}), "trigger": "taboo"},
        "20% HTTP 502": {"fault": "error", "error": (502, {}, {}), "share": 0.2},
        "30% without probabilities": {"fault": "no_logprobs", "share": 0.3},
    }
    for name, control in cases.items():
        groups = [group() for _ in range(4)]
        groups[0]["completions"][5] += " It is taboo."
        with judged_by(delay=0.02, **control) as (client, engines):
            yield name, bill(client, engines, groups)


def limit(rate=50, limiter="window"):
    with judged_by(delay=0.2, rate=rate, limiter=limiter) as (client, engines):
        figures = bill(client, engines, [group() for _ in range(4)])
    yield f"{rate} a second", figures | {"of_limit": round(figures["verdicts"] / figures["seconds"] / rate, 3)}


def fairness():
    """A group of 12 verdicts, alone and beside another run's 100 groups of 728, at 0.2 s a request."""

    def small_group():
        started = time.perf_counter()
        client.score_group(**group(4, 1, run="small"))
        return round(time.perf_counter() - started, 2)

    with ThreadPoolExecutor(1) as thread, judged_by(delay=0.2) as (client, [engine]):
        client.put_run("small")
        alone = [small_group() for _ in range(3)]
        large = thread.submit(client.score_groups, [group() for _ in range(100)])
        wait_until(lambda: engine.paid() > 1000)
        yield "small group", {"alone": alone, "beside": [small_group() for _ in range(5)], "large_done": large.done()}


def servers(slots=4, delay=0.25):
    """64 groups of 2 MiB and 36 verdicts, on eight servers that each answer 16 requests a second."""
    with judged_by(8, slots=slots, delay=delay) as (client, engines):
        figures = bill(client, engines, [group(4, 3, padding=2 * 2**20) for _ in range(64)])
        busy = figures["paid"] * delay / slots / len(engines) / figures["seconds"]
        yield "eight servers", figures | {"busy": round(busy, 3), "each": [engine.paid() for engine in engines]}


SECTIONS = {section.__name__: section for section in (faults, limit, fairness, servers)}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        if section not in SECTIONS:
            sys.exit(f"no section {section!r}; there are {', '.join(SECTIONS)}")
        for case, figures in SECTIONS[section]():
            print(json.dumps({"case": case} | figures), flush=True)
