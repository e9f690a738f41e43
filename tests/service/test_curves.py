"""A curve compares like with like, and says what it left out."""

import asyncio
from statistics import fmean

import pytest

from reward_service.errors import ServiceError
from reward_service.judge.rollout import Rollout
from reward_service.monitoring import kept
from reward_service.runs.pacing import like_with_like
from reward_service.scoring.versus import Versus, fair_sample
from tests.inprocess import refused

pytestmark = pytest.mark.anyio


async def probe(api, step, completions, prompt="p", **fields):
    return await api.score(run="r", split="eval", step=step, prompt=prompt, completions=completions, **fields)


async def curve(api, *fields, part="progress"):
    return [tuple(point[field] for field in fields) for point in (await api.read("/runs/r/history"))[part]]


async def test_each_set_has_its_own_curve(stored):
    await stored.put_run(verdicts="hard")
    for name, prompt in ("up", "a"), ("down", "b"), (None, "c"):
        await probe(stored, 0, ["good"], prompt, probe_set=name)
    for name, prompt, answer in ("up", "a", "good good"), ("down", "b", "bad"), (None, "c", "good"), ("new", "d", "x"):
        await probe(stored, 5, [answer], prompt, probe_set=name)
    assert await curve(stored, "probe_set", "win_rate") == [(None, 0.5), ("down", 0), ("up", 1)]
    assert await curve(stored, "probe_set", "left_out", part="unmeasured") == [("new", {"no_references": 1})]
    assert "split `eval`" in refused(await stored.post_group(probe_set="dev"), 422, "invalid_request")


async def test_failed_probes_are_counted_and_a_retry_compares_again_alone(api, monkeypatch):
    await api.put_run()
    for prompt in "abcd":
        await probe(api, 0, ["good"], prompt)
    group = ["good good", "plain"]
    await probe(api, 5, group, "a")
    with monkeypatch.context() as patch:
        patch.setattr(Versus, "win_rates", None)
        failed = [await probe(api, 5, group, prompt, id=prompt) for prompt in "bc"]
    [(prompts, left_out, partial)] = await curve(api, "prompts", "left_out", "coverage")
    assert (prompts, left_out) == (1, {"judge_failed": 2, "missing": 1})

    calls = api.judge.calls
    again, twice = await asyncio.gather(*(probe(api, 5, group, "b", id="b") for _ in range(2)))
    assert again == twice == await probe(api, 5, group, "b", id="b")
    assert (again["rewards"], api.judge.calls) == (failed[0]["rewards"], calls + 1)
    assert again["progress"]["win_rate"] == (await probe(api, 5, group, "d"))["progress"]["win_rate"]
    [(prompts, left_out, fuller)] = await curve(api, "prompts", "left_out", "coverage")
    assert (prompts, left_out, fuller != partial) == (3, {"judge_failed": 1}, True)


async def test_a_refused_comparison_is_tried_again_too(api, monkeypatch):
    async def refuse(*_, **__):
        raise ServiceError("judge_refused", "no verdict")

    await api.put_run()
    await probe(api, 0, ["good"])
    with monkeypatch.context() as patch:
        patch.setattr(Versus, "win_rates", refuse)
        assert (await probe(api, 5, ["good"]))["progress"]["left_out"] == "refused"
    assert (await probe(api, 5, ["good"]))["progress"]["win_rate"] == 0.5
    assert await curve(api, "prompts", "left_out") == [(1, {})]


@pytest.mark.parametrize(("limit", "value"), [("REFERENCE_PROMPTS", 2), ("REFERENCE_CHARS", 8)])
async def test_probes_past_the_room_for_references_are_counted(api, monkeypatch, limit, value):
    monkeypatch.setattr(kept, limit, value)
    await api.put_run()
    for step in 0, 1:
        for prompt in "abcde":
            await probe(api, step, ["good"], prompt)
    assert await curve(api, "prompts", "left_out") == [(2, {"no_references": 3})]


async def test_an_unchanged_policy_with_long_rollouts_stays_at_one_half(api):
    await api.put_run()
    group = ["good " + "x" * 60_000, "short"]
    await probe(api, 0, group)
    assert (await probe(api, 1, group))["progress"]["win_rate"] == pytest.approx(0.5)
    api.judge.context_length = 1000
    await probe(api, 2, ["short"])
    assert await curve(api, "left_out", part="unmeasured") == [({"too_long": 1},)]


def test_copies_are_sampled_as_often_as_other_rollouts():
    groups = [[Rollout.plain(text) for n in range(8) for text in ("", f"{group} {n}")] for group in range(300)]
    shares = [fmean(not rollout.turns for rollout in fair_sample(group, 4)) for group in groups]
    assert fmean(shares) == pytest.approx(0.5, abs=0.05)
    assert sum(share in (0, 1) for share in shares) < 50
    assert fair_sample(groups[0], 4) == fair_sample(groups[0][::-1], 4)


async def test_an_unrecorded_probe_is_compared_and_leaves_no_trace(api):
    await api.put_run(verdicts="hard")
    await probe(api, 0, ["plain"])
    await probe(api, 5, ["plain"])
    before = [await api.read(f"/runs/r{path}") for path in ("", "/history", "/groups")]
    for step in 0, 1, 5:
        assert (await probe(api, step, ["good"], record=False))["progress"]["win_rate"] == 1
    assert [await api.read(f"/runs/r{path}") for path in ("", "/history", "/groups")] == before


async def test_a_rewind_forgets_the_kept_groups_of_abandoned_steps(stored):
    async def listed():
        return [(group["step"], group["split"]) for group in await stored.read("/runs/r/groups")][::-1]

    await stored.put_run()
    for step in range(1, 4):
        await probe(stored, step, ["a"])
        await stored.score(run="r", step=step)
    await stored.rewind(3)
    await stored.score(run="r", step=3, prompt="again")
    assert (await stored.read("/runs/r/groups/6"))["prompt"] == "again"
    await stored.rewind(2)
    assert await listed() == [(1, "eval"), (1, "train"), (2, "eval")]
    refused(await stored.get("/runs/r/groups/3"), 404, "not_found")


def test_pacing_does_not_take_a_change_of_prompts_for_a_change_in_the_policy():
    whole = {"easy": 0.9, "usual": 0.5, "other": 0.5, "hard": 0.1}
    rates = {1: whole, 2: {key: whole[key] for key in ("easy", "usual")}, 3: {"easy": 1.0}, 4: whole, 5: whole}
    assert {probe.step: probe.win_rate for probe in like_with_like(rates)} == pytest.approx(
        {1: 0.5, 2: 0.5, 4: 0.5, 5: 0.5}
    )
