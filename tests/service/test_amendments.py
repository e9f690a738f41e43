"""Changing a run's reward on purpose, on both stores."""

import asyncio

import pytest

from reward_service.runs import amendments
from tests.fakes.judge import FakeJudge
from tests.inprocess import ok, refused, running, until

pytestmark = pytest.mark.anyio


def named(*names):
    return [{"name": name, "description": f"is {name}"} for name in names]


async def patch(api, **body):
    return await api.patch("/runs/r", json=body)


async def train(api, steps):
    for step in steps:
        await api.score(run="r", split="eval", step=step, completions=["good " * step + "probe"])
        await api.score(run="r", step=step, prompt="other")


async def test_a_reworded_run_keeps_its_place_references_and_history(stored):
    old = await stored.put_run(rubric=["is kidn", "is brief"], steps_per_stage=2)
    await train(stored, range(3))
    before, history = await stored.read("/runs/r"), await stored.read("/runs/r/history")
    fixed = {"rubric": ["is kind", "is brief"], "steps_per_stage": 2}
    assert "rcrl runs amend r --rubric" in refused(await stored.put("/runs/r", json=fixed), 409, "run_changed")

    run = ok(await patch(stored, rubric=fixed["rubric"]))
    change = "Changed criterion_1 from 'is kidn' to 'is kind'."
    assert run["amendments"] == [{"step": 3, "changes": [change], "fingerprint": run["fingerprint"]}]
    assert all(run[key] == before[key] for key in ("latest_step", "groups", "stage", "boundaries"))
    assert await stored.read("/runs/r/history") == history
    assert ok(await patch(stored, rubric=fixed["rubric"])) == await stored.put_run(**fixed) == run
    stale = await stored.post_group(run="r", step=3, fingerprint=old["fingerprint"])
    assert "amended at step 3" in refused(stale, 409, "run_changed")

    asked = set()
    stored.judge.merit = lambda rollout, criterion: asked.add(criterion) or rollout.count("good")
    probe = await stored.score(run="r", step=3, split="eval", fingerprint=run["fingerprint"], completions=["good", "a"])
    assert probe["progress"]["win_rate"] > 0.5
    assert asked == {"is kind", "is brief", "is of higher quality overall"}
    undone = ok(await patch(stored, rubric=["is kidn", "is brief"]))
    assert len({old["fingerprint"], run["fingerprint"], undone["fingerprint"]}) == 3
    assert undone["amendments"][-1]["step"] == 3  # That step has only been evaluated.


async def test_an_added_criterion_opens_when_it_is_due_and_moves_no_scored_step(stored):
    await stored.put_run(rubric=named("a", "b"), steps_per_stage=2)
    await train(stored, [0, 9])
    assert ok(await patch(stored, rubric=named("a", "b", "c", "d")))["stage"] == {"index": 1, "count": 4}
    stages = [(await stored.score(run="r", step=step))["stage"]["index"] for step in (9, 10, 11, 12)]
    assert stages == [1, 2, 2, 3]


async def test_a_shuffled_run_keeps_its_order(stored):
    order = [c["name"] for c in (await stored.put_run(rubric=named(*"abc"), shuffle_seed=1))["criteria"]]
    await train(stored, [500])
    run = ok(await patch(stored, rubric=named(*"abcdefgh")))
    assert [criterion["name"] for criterion in run["criteria"]][:3] == order
    assert await stored.put_run(rubric=named(*"abcdefgh"), shuffle_seed=1) == run


@pytest.mark.parametrize(
    ("rubric", "cause"), [(named("a"), "has opened 2"), (named("b", "a", "c"), "would move 'a'"), ("nope", "must be")]
)
async def test_an_amendment_cannot_cost_the_run_its_place(stored, rubric, cause):
    await stored.put_run(rubric=named("a", "b", "c"), steps_per_stage=2)
    await train(stored, [2])
    before = await stored.read("/runs/r")
    assert cause in refused(await patch(stored, rubric=rubric), 422, "invalid_request")
    assert await stored.read("/runs/r") == before
    refused(await stored.patch("/runs/typo", json={}), 404, "run_not_found")


async def test_another_judge_is_adopted_only_when_asked(store):
    async with running(store) as api:
        old = await api.put_run(groups_per_step=1)
        await train(api, range(2))
        assert ok(await patch(api))["amendments"] == []
    async with running(store, FakeJudge(model="stronger")) as api:
        assert "`rcrl runs amend r`" in refused(await api.post_group(run="r"), 409, "run_changed")
        refused(await patch(api, rubric="health"), 409, "run_changed")
        run = ok(await patch(api))
        assert (run["judge"], run["amendments"][0]["step"]) == ("stronger", 2)
        assert "stronger" in run["amendments"][0]["changes"][0]
        refused(await api.post_group(run="r", fingerprint=old["fingerprint"]), 409, "run_changed")
        assert (await api.score(run="r", step=None, fingerprint=run["fingerprint"]))["step"] == 2
        await train(api, [3])
        assert [point["judge"] for point in (await api.read("/runs/r/history"))["progress"]] == ["fake", "stronger"]


async def test_a_rewind_keeps_the_amendment_from_the_step_that_resumes(stored):
    await stored.put_run(rubric=["old"])
    await train(stored, range(5))
    amended = ok(await patch(stored, rubric=["new"]))
    run = await stored.rewind(2)
    assert (run["fingerprint"], run["amendments"][0]["step"]) == (amended["fingerprint"], 2)


async def test_a_retry_keeps_its_reply_but_the_same_text_gets_the_new_reward_and_counts_once(stored):
    await stored.put_run(rubric=["old"], groups_per_step=1)
    group = {"run": "r", "step": None}
    with_id, without = await stored.score(**group, id="one"), await stored.score(**group)
    ok(await patch(stored, rubric=["new"]))
    assert await stored.score(**group, id="one") == with_id
    stored.judge.failing = True
    refused(await stored.post_group(**group), 503, "judge_unavailable")
    stored.judge.failing = False
    again = await stored.score(**group)
    assert (again["step"], again["rewards"] != without["rewards"]) == (1, True)
    assert await stored.score(**group) == again
    run = await stored.read("/runs/r")
    assert (run["groups"], run["next_step"]) == (2, 2)


async def test_a_group_in_flight_is_not_recorded_under_the_new_reward(stored):
    await stored.put_run(rubric=["old"])
    stored.judge.gate.clear()
    pending = asyncio.create_task(stored.post_group(run="r"))
    await until(lambda: stored.judge.waiting)
    ok(await patch(stored, rubric=["new"]))
    stored.judge.gate.set()
    refused(await pending, 409, "run_changed")


async def test_the_log_of_amendments_is_bounded(api, monkeypatch):
    monkeypatch.setattr(amendments, "MAX_AMENDMENTS", 2)
    await api.put_run(rubric=["a"])
    runs = [ok(await patch(api, rubric=[letter * 4000] * 100)) for letter in "babab"]
    assert len({run["fingerprint"] for run in runs}) == 5
    assert [len(each["changes"]) for each in runs[-1]["amendments"]] == [16, 16]
    assert len(str(runs[-1]["amendments"])) < 16_000
