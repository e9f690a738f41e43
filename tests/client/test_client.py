import asyncio
import json
import multiprocessing
import subprocess
import sys

import httpx
import pytest

from rcrl_client import (
    AccessDenied,
    AsyncClient,
    Client,
    Conflict,
    ContentRefused,
    InvalidRequest,
    NotFound,
    RcrlError,
    ReplyTimeout,
    Unavailable,
    connection,
)
from rcrl_client.client import CHUNK_GROUPS
from rcrl_client.schemas.limits import MAX_BODY_BYTES
from tests.inprocess import GROUP

pytestmark = pytest.mark.anyio


class Flaky(httpx.ASGITransport):
    """The real service, behind a network that answers or fails in its place at first."""

    def __init__(self, app, *mishaps):
        super().__init__(app)
        self.mishaps, self.bodies = list(mishaps), []

    async def handle_async_request(self, request):
        self.bodies.append(json.loads(request.content or "null"))
        mishap = self.mishaps.pop(0) if self.mishaps else None
        if isinstance(mishap, httpx.Response):
            return mishap
        response = await super().handle_async_request(request)
        if mishap:  # The work was done, and the reply lost.
            raise mishap
        return response


@pytest.fixture
def pauses(monkeypatch):
    """Time passes only by the client's pauses, which are listed here."""
    taken = []

    class Clock:
        monotonic = staticmethod(lambda: 1 + sum(taken))

    async def pause(seconds):
        taken.append(seconds)

    retrying = connection.AsyncRetrying
    monkeypatch.setattr(connection, "time", Clock)
    monkeypatch.setattr(connection, "AsyncRetrying", lambda **policy: retrying(sleep=pause, **policy))
    return taken


async def test_retries_honour_retry_after_and_count_once(api, pauses):
    busy = httpx.Response(429, headers={"Retry-After": "7"})
    network = Flaky(api.app, busy, httpx.Response(502, text="<html>"), httpx.ReadError("reset"))
    result = await AsyncClient(transport=network).score_group(**GROUP)
    assert result.rewards.index(max(result.rewards)) == 1
    assert (pauses[0], len(pauses)) == (7, 3)
    assert len({body["id"] for body in network.bodies}) == 1
    assert (api.judge.calls, (await api.read("/runs/default"))["groups"]) == (1, 1)


async def test_retries_are_bounded(api, pauses):
    api.judge.failing = True
    for score in (lambda client: client.score_group(**GROUP), lambda client: client.score_groups([GROUP])):
        pauses.clear()
        with pytest.raises(Unavailable, match="fake judge is down") as raised:
            await score(AsyncClient(transport=Flaky(api.app), patience=60))
        assert raised.value.code == "judge_unavailable"
        assert 50 <= sum(pauses) <= 60


async def test_an_attempt_that_outlasts_the_patience_is_not_the_last(api, pauses):
    class Slow(Flaky):
        async def handle_async_request(self, request):
            pauses.append(600)
            return await super().handle_async_request(request)

    network = Slow(api.app, httpx.Response(503), httpx.Response(503))
    assert (await AsyncClient(transport=network, patience=60).score_group(**GROUP)).step == 0


@pytest.mark.parametrize("url", ["localhost:8000", "http://localhost:80a", "http://", "http://localhost:99999"])
def test_a_bad_url_is_named(url):
    with pytest.raises(InvalidRequest, match="URL"):
        Client(url)


async def test_a_slow_reply_is_not_retried(api):
    network = Flaky(api.app, httpx.ReadTimeout("slow"))
    with pytest.raises(ReplyTimeout):
        await AsyncClient(transport=network).score_group(**GROUP)
    assert len(network.bodies) == 1


async def test_a_batch_is_chunked_and_keeps_errors_in_place(api, pauses):
    api.judge.context_length = 50
    groups = [GROUP | {"step": step} for step in range(40)]
    groups[3], groups[20] = GROUP | {"completions": ["x" * 51, "y" * 51]}, GROUP | {"prompt": "\ud800"}
    groups[30] = GROUP | {"completions": ["x" * (MAX_BODY_BYTES // 2)] * 2}
    call = {"function": {"name": "f", "arguments": json.loads("[" * 30 + "]" * 30)}}
    groups[35] = GROUP | {"step": 35, "completions": [[{"role": "assistant", "tool_calls": [call]}]]}
    network = Flaky(api.app, httpx.ReadError("reset"))
    results = await AsyncClient(transport=network).score_groups(groups)
    faulty = {position: type(result) for position, result in enumerate(results) if isinstance(result, RcrlError)}
    assert faulty == {3: ContentRefused, 20: InvalidRequest, 30: ContentRefused}
    assert all(result.step == position for position, result in enumerate(results) if position not in faulty)
    assert max(len(body["groups"]) for body in network.bodies) == CHUNK_GROUPS
    assert (await api.read("/runs/default"))["groups"] == 37


async def test_the_async_client_over_a_socket(service):
    async with AsyncClient(service.url, service.token) as client:
        await client.put_run("async-client")
        results = await asyncio.gather(*(client.score_group(**GROUP, run="async-client") for _ in range(3)))
        assert results[0].rewards == results[2].rewards
        assert (await client.get_run("async-client")).groups == 3


def test_each_failure_has_its_class(service, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "steps_per_stage: 3\ncriteria: [{description: is kind}, {description: is brief}]"
    )
    with service.client() as client:
        run = client.put_run("classes", rubric=str(tmp_path / "mine.yaml"))
        assert client.score_group("p", ["a", "b"], 3, run="classes", fingerprint=run.fingerprint).stage.index == 1
        with pytest.raises(Conflict):
            client.put_run("classes")
        with pytest.raises(NotFound):
            client.score_groups([GROUP | {"run": "absent"}])
        with pytest.raises(InvalidRequest, match="step"):
            client.score_group("p", ["a", "b"])
        with pytest.raises(InvalidRequest, match="run name"):
            client.get_run("../judge")
        with pytest.raises(InvalidRequest, match=r"absent\.yaml"):
            client.put_run("classes", rubric="absent.yaml")
    with Client(service.url, "wrong") as stranger, pytest.raises(AccessDenied):
        stranger.list_runs()


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_the_blocking_client_survives_a_fork(service):
    with service.client() as client:
        client.judge()
        child = multiprocessing.get_context("fork").Process(target=client.judge)
        child.start()
        child.join(60)
        assert child.exitcode == 0


def test_the_client_imports_nothing_heavy():
    code = "import sys, rcrl_client; print({'torch', 'fastapi', 'numpy', 'reward_service'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_group_with_its_own_criteria_and_scores_needs_no_step(service):
    with service.client() as client:
        criteria = ["is correct", {"score": "valid", "required": True}]
        fields = {"reference": "Oslo", "scores": {"valid": [True, False, True]}, "unfinished": [2]}
        result = client.score_group("Answer.", ["good", "good good", "bad"], criteria=criteria, **fields)
    assert result.rewards[0] > result.rewards[2] > result.rewards[1]
    assert result.unfinished == [2]


def test_an_amendment_reads_a_file_and_can_be_repeated(service, tmp_path):
    (path := tmp_path / "fixed.yaml").write_text("- is vivid\n- is kind\n")
    with service.client() as client:
        before = client.put_run("amended-by-file", rubric=["is vivd"], steps_per_stage=7)
        client.score_group("Write.", ["good", "bad"], 3, run=before.name)
        after = client.amend_run(before.name, rubric=path)
        assert client.amend_run(before.name, rubric=str(path)) == client.amend_run(before.name) == after
    assert ([each.step for each in after.amendments], after.settings.steps_per_stage) == ([4], 7)
    assert after.fingerprint != before.fingerprint
