"""Runs, retries and counts. Every test runs on SQLite and on Redis."""

import asyncio

import pytest

from reward_service.runs import ledger
from reward_service.service.queue import ACTIVE_GROUPS
from tests.fakes.judge import FakeJudge
from tests.inprocess import GROUP, ok, refused, running, until

pytestmark = pytest.mark.anyio


async def test_only_default_exists_without_a_put(stored):
    assert [(run["name"], run["latest_step"]) for run in await stored.read("/runs")] == [("default", None)]
    refused(await stored.post_group(run="typo"), 404, "run_not_found")
    refused(await stored.delete("/runs/typo"), 404, "run_not_found")
    for path in "/runs/typo", "/runs/typo/history", "/runs/typo/groups", "/runs/typo/groups/0":
        refused(await stored.get(path), 404, "run_not_found")
    await stored.put_run()
    await stored.score(run="r", step=7)
    await stored.score(run="r", step=900, split="eval")
    assert [(run["name"], run["latest_step"]) for run in await stored.read("/runs")] == [("default", None), ("r", 7)]


async def test_a_run_is_fixed_once_it_has_scored(stored):
    draft = await stored.put_run(mode="swiss")
    run = await stored.put_run(rubric="health")
    refused(await stored.post_group(run="r", fingerprint=draft["fingerprint"]), 409, "run_changed")
    await stored.score(run="r", fingerprint=run["fingerprint"])
    assert (await stored.put_run(**run["settings"]))["fingerprint"] == run["fingerprint"]
    change = await stored.put("/runs/r", json={"rubric": "health", "verdicts": "hard"})
    assert "verdicts" in refused(change, 409, "run_changed")
    assert (await stored.delete("/runs/r")).status_code == 204
    assert (await stored.put_run(verdicts="hard"))["groups"] == 0


@pytest.mark.parametrize("change", [{"model": "other"}, {"layout": "other"}])
async def test_a_restart_with_another_judge_is_refused(store, change):
    async with running(store) as api:
        unscored = await api.put_run("unscored")
        await api.put_run()
        first = await api.score(run="r", id="one")
    async with running(store, FakeJudge(**change)) as api:
        refused(await api.post_group(run="r"), 409, "run_changed")
        refused(await api.put("/runs/r", json={}), 409, "run_changed")
        refused(await api.post_group(run="unscored", fingerprint=unscored["fingerprint"]), 409, "run_changed")
        await api.score(run="unscored")
    async with running(store) as api:
        assert await api.score(run="r", id="one") == first
        assert api.judge.calls == 0


async def test_a_run_changed_under_a_group_in_flight_refuses_it(stored):
    await stored.put_run()
    stored.judge.gate.clear()
    pending = asyncio.create_task(stored.post_group(run="r"))
    await until(lambda: stored.judge.waiting)
    await stored.put_run(rubric="health")
    stored.judge.gate.set()
    refused(await pending, 409, "run_changed")


@pytest.mark.parametrize("identity", [{"id": "one"}, {}])
async def test_a_retry_joins_or_gets_the_stored_reply(stored, identity):
    stored.judge.gate.clear()
    retries = asyncio.gather(*(stored.score(**identity) for _ in range(5)))
    await until(lambda: stored.judge.waiting)
    stored.judge.gate.set()
    replies = [*await retries, await stored.score(**identity)]
    assert all(reply == replies[0] for reply in replies)
    assert (stored.judge.calls, (await stored.read("/runs/default"))["groups"]) == (1, 1)


async def test_a_known_id_with_another_body_is_refused(stored):
    stored.judge.gate.clear()
    first = asyncio.create_task(stored.score(id="one"))
    await until(lambda: stored.judge.waiting)
    refused(await stored.post_group(id="one", step=1), 409, "id_conflict")
    stored.judge.gate.set()
    await first
    refused(await stored.post_group(id="one", completions=["x", "y"]), 409, "id_conflict")


async def test_replies_are_kept_for_a_bounded_number_and_time(stored, monkeypatch):
    monkeypatch.setattr(ledger, "REPLIES_PER_TABLE", 3)
    for number in range(7):
        await stored.score(id=str(number))
    refused(await stored.post_group(id="3", step=1), 409, "id_conflict")
    await stored.score(id="2", step=1)
    monkeypatch.setattr(ledger, "REPLY_SECONDS", 0)
    await stored.score(id="6", step=1)


async def test_groups_per_step_counts_distinct_training_groups(stored):
    assert "groups_per_step" in refused(await stored.post_group(step=None), 422, "step_required")
    await stored.put_run(groups_per_step=2, steps_per_stage=1)

    async def step(id, **fields):
        return (await stored.score(run="r", step=None, id=id, **fields))["step"]

    stored.judge.failing = True
    refused(await stored.post_group(run="r", step=None, id="a"), 503, "judge_unavailable")
    stored.judge.failing = False
    assert [await step("e", split="eval"), await step("b"), await step("c"), await step("a")] == [0, 0, 0, 0]
    batch = [GROUP | {"run": "r", "step": None, "id": str(number)} for number in range(5)]
    results = ok(await stored.post("/score_groups", json={"groups": batch}))["results"]
    assert [(result["step"], result["stage"]["index"]) for result in results] == [(n, n) for n in (1, 2, 2, 3, 3)]
    assert (await stored.rewind(1))["groups"] == 3
    assert [await step("4"), await step("x"), await step("y")] == [1, 1, 2]


async def test_a_recreated_counted_run_does_not_pass_for_the_old_one(stored):
    old = await stored.put_run(groups_per_step=1)
    await stored.score(run="r", step=None, fingerprint=old["fingerprint"])
    await stored.delete("/runs/r")
    await stored.put_run(groups_per_step=1)
    refused(await stored.post_group(run="r", step=None, fingerprint=old["fingerprint"]), 409, "run_state_lost")


async def test_replicas_count_each_group_once(store):
    async with running(store) as one, running(store) as two:
        await one.put_run(groups_per_step=4, steps_per_stage=2)
        sent = [api.score(run="r", step=None, id=str(number)) for number in range(40) for api in (one, two)]
        replies = await asyncio.gather(*sent)
        assert replies[::2] == replies[1::2]
        assert sorted(reply["step"] for reply in replies[::2]) == [number // 4 for number in range(40)]
        assert all(reply["stage"]["index"] == reply["step"] // 2 for reply in replies)
        assert (await two.read("/runs/r"))["groups"] == 40


async def test_hold_release_advance_and_rewind(stored):
    await stored.put_run(steps_per_stage=10)

    async def stage(step):
        return (await stored.score(run="r", step=step, prompt=f"p{stored.judge.calls}"))["stage"]["index"]

    await stage(3)
    await stored.steer("advance")
    assert (await stored.steer("advance"))["boundaries"] == [4]
    assert [await stage(3), await stage(4), await stage(13)] == [0, 1, 1]
    await stored.steer("hold")
    assert await stage(50) == 1
    await stored.steer("release")
    assert [await stage(50), await stage(51), await stage(61)] == [1, 2, 3]
    run = await stored.rewind(10)
    assert (run["boundaries"], run["latest_step"]) == ([4], 4)
    assert [await stage(13), await stage(14)] == [1, 2]
    await stage(5000)
    refused(await stored.post("/runs/r/stage", json={"action": "advance"}), 422, "invalid_request")


async def test_groups_that_fail_do_not_advance_the_count(stored):
    await stored.put_run(groups_per_step=1)
    stored.judge.failing = True
    for id in "abc":
        refused(await stored.post_group(run="r", step=None, id=id), 503, "judge_unavailable")
    stored.judge.failing = False
    assert [(await stored.score(run="r", step=None, id=id))["step"] for id in "cde"] == [0, 1, 2]


async def test_groups_queued_before_a_rewind_do_not_move_the_run(stored):
    await stored.put_run(groups_per_step=2)
    stored.judge.gate.clear()
    batch = [GROUP | {"run": "r", "step": None, "prompt": str(number)} for number in range(ACTIVE_GROUPS + 6)]
    abandoned = asyncio.create_task(stored.post("/score_groups", json={"groups": batch}))
    await until(lambda: stored.judge.waiting == ACTIVE_GROUPS)
    await stored.rewind(5)
    resent = asyncio.create_task(stored.score(**batch[50]))
    stored.judge.gate.set()
    assert (await resent)["step"] == 5
    assert {result["error"]["code"] for result in ok(await abandoned)["results"][ACTIVE_GROUPS:]} == {"run_reset"}
    run = await stored.read("/runs/r")
    assert (run["next_step"], run["groups"]) == (5, 1)


async def test_groups_queued_before_a_delete_are_not_stored(stored):
    await stored.score()
    stored.judge.gate.clear()
    batch = [GROUP | {"prompt": str(number)} for number in range(ACTIVE_GROUPS + 1)]
    queued = asyncio.create_task(stored.post("/score_groups", json={"groups": batch}))
    await until(lambda: stored.judge.waiting == ACTIVE_GROUPS)
    await stored.delete("/runs/default")
    stored.judge.gate.set()
    await queued
    assert await stored.read("/runs/default/groups") == []


async def test_an_adaptive_run_cannot_be_rewound_to_a_step_that_it_never_saw(stored):
    await stored.put_run(pacing="adaptive")
    refused(await stored.post("/runs/r/rewind", json={"step": 600}), 409, "run_state_lost")
