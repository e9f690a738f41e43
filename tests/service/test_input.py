"""Odd input, and input past the limits."""

import asyncio
import json

import pytest

from rcrl_client.schemas.limits import MAX_BODY_BYTES
from reward_service.api import body
from tests.inprocess import GROUP, ok, refused, running, until

pytestmark = pytest.mark.anyio


def message(**fields):
    return [{"role": "assistant", **fields}]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"too_long": [0]}, "too_long: each position"),
        ({"prompt": "\ud800"}, "prompt"),
        ({"id": "\ud800"}, "id"),
        ({"\ud800": 1}, "lone surrogate"),
        (
            {"completions": [message(content=[{"type": "image_url", "image_url": "x"}])]},
            "completions[0][0].content[0].type",
        ),
        ({"completions": [message(text="typo")]}, "completions[0][0]: a message needs `content`"),
        ({"completions": ["a", None]}, "completions[1]: must be text or a list of chat messages"),
        ({"completions": [[{"role": "model", "content": "a"}]]}, "completions[0]: a rollout's messages need"),
        ({"completions": "a"}, "completions"),
        ({"completions": []}, "completions"),
        ({"completions": ["a"] * 129}, "completions: List should have at most 128"),
        ({"criteria": [{"description": "d", "weight": float("nan")}]}, "criteria[0].weight"),
        ({"criteria": [{"description": "d", "weight": 0}]}, "criteria: every weight is 0"),
        ({"criteria": [{"description": " "}]}, "criteria[0].description"),
        ({"criteria": [{"description": "d"}] * 257}, "criteria: List should have at most 256"),
        ({"step": -1}, "step"),
        ({"step": True}, "step"),
        ({"step": 1.5}, "step"),
        ({"step": 10**30}, "step"),
        ({"stpe": 1}, "stpe: unknown field"),
        ({"run": "a/b"}, "run"),
        ({"mode": "best"}, "mode"),
        (
            {"completions": list(map(str, range(128))), "criteria": [{"description": f"d{n}"} for n in range(31)]},
            "swiss",
        ),
    ],
)
async def test_a_bad_field_is_named_and_spares_its_batch_mates(api, fields, named):
    alone = await api.post("/score_group", content=json.dumps(GROUP | fields))
    assert named in refused(alone, 422, "invalid_request")
    batch = await api.post("/score_groups", content=json.dumps({"groups": [GROUP, GROUP | fields, GROUP]}))
    first, bad, last = ok(batch)["results"]
    assert (bad["error"]["code"], named in bad["error"]["message"]) == ("invalid_request", True)
    assert first == last == await api.score()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"rubric": "/etc/passwd"}, "rubric: must be creative_writing or health"),
        ({"rubric": [{"description": "a"}, {"description": "b", "weight": 0}]}, "weight 0"),
        ({"pacing": "adaptive", "keep_rollouts": False}, "needs probes"),
        ({"pacing": "adaptive", "min_steps_per_stage": 9, "max_steps_per_stage": 3}, "min_steps_per_stage"),
        ({"steps_per_stage": 0}, "steps_per_stage"),
        ({"verdict": "hard"}, "verdict: unknown field"),
    ],
)
async def test_bad_run_settings(api, settings, named):
    assert named in refused(await api.put("/runs/r", json=settings), 422, "invalid_request")


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b"", 422, "not JSON"),
        (b"{", 422, "not JSON"),
        (b"[]", 422, "must be an object"),
        (b'{"prompt": "caf\xe9"}', 422, "not UTF-8"),
        (b"[" * 33 + b"]" * 33, 422, "nested more than 32"),
        (b"[" * 100_000, 422, "nested more than 32"),
        (b'"' + b'\\"' * 1_000_000, 422, "not JSON"),
        (b"[" + b"0," * 600_000 + b"0]", 413, "JSON values"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "bytes"),
    ],
    ids=range(9),
)
async def test_bad_bodies(api, content, status, cause):
    code = "body_too_large" if status == 413 else "invalid_request"
    assert cause in refused(await api.post("/score_group", content=content), status, code)


async def test_brackets_in_text_and_a_byte_order_mark_are_harmless(api):
    group = GROUP | {"completions": ['\\"[{' * 100 + "\\", "," * 99_000]}
    assert ok(await api.post("/score_group", content=json.dumps(group).encode("utf-8-sig"))) == await api.score(**group)


async def test_a_chunked_body_is_cut_off_at_the_limit(api):
    sent = 0

    async def chunks():
        nonlocal sent
        for _ in range(100):
            sent += 2**20
            yield b" " * 2**20

    refused(await api.post("/score_group", content=chunks()), 413, "body_too_large")
    assert sent == MAX_BODY_BYTES + 2**20
    assert api.app.state.held_bytes == 0


async def test_a_stalled_upload_is_given_up(api, monkeypatch):
    async def stalled():
        yield b"{"
        await asyncio.Event().wait()

    monkeypatch.setattr(body, "UPLOAD_SECONDS", 0.01)
    refused(await api.post("/score_group", content=stalled()), 408, "upload_timeout")
    assert api.app.state.held_bytes == 0


async def test_too_many_groups_or_bytes(api, monkeypatch):
    assert "1024" in refused(await api.post("/score_groups", json={"groups": [GROUP] * 1025}), 422, "invalid_request")
    monkeypatch.setattr(body, "MAX_HELD_BYTES", 10)
    refused(await api.post_group(), 429, "overloaded")


async def test_a_full_queue_refuses_new_work_but_not_retries_or_health_checks(tmp_path):
    async with running(tmp_path / "db", max_queued_groups=2) as api:
        api.judge.gate.clear()
        queued = [asyncio.create_task(api.score(id=id)) for id in "ab"]
        await until(lambda: api.judge.waiting == 2)
        queued.append(asyncio.create_task(api.score(id="a")))
        response = await api.post_group(id="c")
        refused(response, 429, "overloaded")
        assert response.headers["retry-after"] == "1"
        assert await api.read("/healthz") == await api.read("/readyz") == {"status": "ok"}
        assert (await api.read("/judge"))["activity"]["queued_groups"] == 2
        api.judge.gate.set()
        await asyncio.gather(*queued)
        await api.score(id="c")


async def test_unknown_routes_and_bugs_have_the_one_shape(api):
    refused(await api.get("/nowhere"), 404, "not_found")
    refused(await api.get("/score_group"), 405, "method_not_allowed")
    api.judge.merit = lambda rollout, _: float(rollout)
    assert "good" not in refused(await api.post_group(), 500, "internal_error")
