"""More input than the service can take, and the most that a trainer sends. `pytest -s` prints the memory figures."""

import json
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from rcrl_client.schemas.limits import MAX_BODY_BYTES, MAX_ROLLOUTS
from tests.faults.conftest import frozen, instant_service, on_engine
from tests.faults.training import Recording, Training
from tests.processes import wait_until

MIB = 2**20


def memory(service, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1]) // 1024


@contextmanager
def growing_less_than(mib, service):
    if sys.platform != "linux":
        pytest.skip("peak memory is read from /proc")
    Path(f"/proc/{service.process.pid}/clear_refs").write_text("5")  # resets the peak
    before = memory(service, "VmRSS")
    yield
    growth = memory(service, "VmHWM") - before
    print(f"peak memory: {before} + {growth} MiB")
    assert growth < mib


def post(service, content):
    return httpx.post(f"{service.url}/score_group", content=content, timeout=120)


def body(completions, **fields):
    return json.dumps({"prompt": "Write.", "completions": completions, "step": 0} | fields, ensure_ascii=False).encode()


@pytest.fixture(scope="module")
def chat(tmp_path_factory, shared_engine):
    with on_engine(tmp_path_factory.mktemp("chat"), shared_engine) as started:
        yield started


@pytest.mark.parametrize(("size", "queue", "retried"), [(1024, 2048, set()), (96, 20, {"overloaded"})])
def test_a_burst_completes_through_the_client_with_no_error(tmp_path, size, queue, retried):
    groups = [
        {"prompt": f"Write {number}.", "completions": [f"{number} {'good ' * k}" + "word " * 400 for k in range(8)]}
        for number in range(size)
    ]
    transport = Recording()
    with instant_service(tmp_path, max_queued_groups=queue) as service, service.client(transport=transport) as client:
        with growing_less_than(64, service):
            results = client.score_groups([group | {"step": 1299} for group in groups])
        assert [result.rewards == sorted(set(result.rewards)) for result in results] == [True] * size
        assert client.get_run("default").groups == size
        assert set(transport.failures) == retried


def test_oversized_and_deep_bodies_are_refused_in_little_memory(chat, engine, calm):
    with Training(chat, "oversized") as training:
        with growing_less_than(160, chat):
            assert post(chat, bytes(MAX_BODY_BYTES + 1)).status_code == 413
            assert post(chat, (bytes(MIB) for _ in range(512))).status_code == 413  # chunked, with no length
            assert post(chat, b"[" * MAX_BODY_BYTES).status_code == 413
            assert post(chat, b"[" + b"{}," * (MAX_BODY_BYTES // 3 - 2) + b"{}]").status_code == 413
            assert post(chat, b"[" * 100_000).status_code == 422
        training.finish(calm)
        assert training.failures == []


@pytest.mark.parametrize("kind", ["openai", "vllm"])
def test_the_largest_groups_are_too_long_for_the_judge_in_bounded_memory(tmp_path, engine, kind):
    with on_engine(tmp_path, engine, engine=kind) as service, growing_less_than(256, service):
        for size in 2, MAX_ROLLOUTS:
            rollouts = [f"{number} " + "word " * (15 * MIB // 5 // size) for number in range(size)]
            assert post(service, body(rollouts)).json()["error"]["code"] == "rollout_too_long"


def test_a_flood_of_the_largest_bodies_gets_429_in_bounded_memory(chat, engine):
    # One emoji makes Python hold every character of its string in four bytes. The judge is shown only what follows.
    reasoning = "<think>\N{GRINNING FACE}" + "x" * 15 * MIB + "</think>"
    content = body([f"{reasoning}good", "bad"], id="@@", split="eval")
    with ThreadPoolExecutor(32) as threads, growing_less_than(1024, chat):
        with frozen(engine):
            replies = [threads.submit(post, chat, content.replace(b"@@", b"%d" % number)) for number in range(32)]
            wait_until(lambda: sum(reply.done() for reply in replies) >= 24)
            assert httpx.get(f"{chat.url}/healthz", timeout=60).status_code == 200
        statuses = Counter((reply.result().status_code, reply.result().headers.get("retry-after")) for reply in replies)
    assert set(statuses) == {(200, None), (429, "1")}
