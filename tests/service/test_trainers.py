"""A run has one trainer, strays do not move it, and a store that went back is noticed."""

import asyncio

import httpx
import pytest

from rcrl_client import AsyncClient, Conflict
from reward_service.curriculum.counting import count_at, step_of
from reward_service.runs.transfer import export_run, import_run
from reward_service.store.opening import open_backend
from tests.inprocess import GROUP, ok, refused, running, until

pytestmark = pytest.mark.anyio
ADAPTIVE = {"pacing": "adaptive", "steps_per_stage": 10}


def post_start(api, trainer, **order):
    return api.post("/runs/r/start", json={"trainer": trainer, **order})


async def start(api, trainer, **order):
    """The fields that this trainer sends with its groups."""
    return {"run": "r", "fingerprint": ok(await post_start(api, trainer, **order))["fingerprint"]}


async def everything(api):
    return [await api.read(f"/runs/r{path}") for path in ("", "/history", "/groups")]


@pytest.mark.parametrize(("settings", "step"), [({}, 0), ({"groups_per_step": 2}, None)])
async def test_of_two_trainings_that_start_together_the_first_gets_409(stored, settings, step):
    first = await start(stored, "first", settings=settings)
    await stored.score(**first, step=0, split="eval", completions=["good good"])
    stored.judge.gate.clear()
    in_flight = asyncio.create_task(stored.post_group(**first, step=step))
    await until(lambda: stored.judge.waiting)
    second = await start(stored, "second", settings=settings)
    stored.judge.gate.set()
    await in_flight
    for split in "train", "eval":
        assert "another training" in refused(await stored.post_group(**first, step=step, split=split), 409, "run_taken")
    await stored.score(**second, step=0, split="eval", completions=["plain"])
    assert [(await stored.score(**second, step=step, prompt=id))["step"] for id in "ab"] == [0, 0]
    assert (await stored.read("/runs/r"))["groups"] == 2
    assert (await stored.score(**second, step=1, split="eval", completions=["plain"]))["progress"]["win_rate"] == 0.5


async def test_a_repeated_dry_or_refused_start_changes_nothing(api):
    own = await start(api, "one")
    await api.score(**own, step=1)
    before = await everything(api)
    assert await start(api, "one") == own
    ok(await post_start(api, "two", overwrite=True, dry_run=True))
    refused(await post_start(api, "two"), 409, "run_exists")
    refused(await post_start(api, "two", step=1, settings={"mode": "swiss"}), 409, "run_changed")
    refused(await post_start(api, "two", overwrite=True, settings={"rubric": "typo"}), 422, "invalid_request")
    assert await everything(api) == before
    await api.score(**own, step=2)


async def test_an_outsiders_group_is_scored_and_leaves_no_trace(api):
    own = await start(api, "one", settings=ADAPTIVE | {"groups_per_step": 1})
    for id in "abc":
        await api.score(**own, step=None, id=id)
    before = await everything(api)
    assert [(await api.score(run="r", step=step))["stage"]["index"] for step in (0, 5000)] == [0, 12]
    await api.score(run="r", step=None, criteria=["is kind"])
    refused(await api.post_group(run="r", step=None), 409, "run_taken")
    refused(await api.post_group(run="r", step=3, fingerprint=before[0]["fingerprint"]), 409, "run_taken")
    assert await everything(api) == before


async def test_a_rewind_frees_the_run(api):
    own = await start(api, "one")
    await api.score(**own, step=5)
    run = await api.rewind(3)
    assert "rewound" in refused(await api.post_group(**own, step=6), 409, "run_taken")
    await api.score(run="r", step=3, fingerprint=run["fingerprint"])
    assert (await api.read("/runs/r"))["latest_step"] == 3


async def test_a_stray_at_step_0_neither_frees_a_run_for_erasing_nor_joins_its_references(api):
    await api.put_run()
    await api.score(run="r", completions=["plain"])
    await api.score(run="r", step=300)
    await api.score(run="r", completions=["good good good"])
    assert "trained to step 300" in refused(await post_start(api, "new"), 409, "run_exists")
    assert (await api.score(run="r", step=301, split="eval", completions=["plain"]))["progress"]["win_rate"] == 0.5
    await start(api, "new", overwrite=True)
    assert (await api.read("/runs/r/history"))["steps"] == await api.read("/runs/r/groups") == []


@pytest.mark.parametrize("settings", [ADAPTIVE, {"steps_per_stage": 30}])
@pytest.mark.parametrize("strays", [[5000], [70], [5000, 9000, 5000]])
async def test_strays_far_ahead_settle_no_boundary(api, settings, strays):
    await api.put_run(**settings)
    for step in 0, 1, *strays:
        await api.score(run="r", step=step)
    assert "pacing" not in settings or (await api.read("/runs/r"))["boundaries"] == []
    await api.score(run="r", step=2)
    assert (await api.steer("advance"))["boundaries"] == [3]


async def test_a_leap_that_training_goes_on_from_stands(api):
    await api.put_run(**ADAPTIVE)
    for step in 0, 70, 71, 72, 73, 1:
        await api.score(run="r", step=step)
    assert (await api.read("/runs/r"))["boundaries"] == [30, 60]


@pytest.mark.parametrize("settings", [{"groups_per_step": 1}, ADAPTIVE])
@pytest.mark.parametrize("batched", [False, True])
async def test_the_client_notices_a_store_that_went_back(api, tmp_path, settings, batched):
    async def score(step):
        group = GROUP | {"run": "r", "step": None if "groups_per_step" in settings else step}
        return (await client.score_groups([group]))[0] if batched else await client.score_group(**group)

    token = api.app.state.access.token
    async with (
        AsyncClient("http://localhost:8000", token, transport=httpx.ASGITransport(api.app)) as client,
        open_backend(str(tmp_path / "rcrl.db")) as backend,
    ):
        await client.put_run("r", **settings)
        await score(0)
        backup = (await export_run(backend, "r")).model_dump_json()
        await score(1)
        await backend.delete("r")
        await import_run(backend, backup)
        for _ in range(2):
            with pytest.raises(Conflict, match="older state"):
                await score(2)
        await api.rewind(2)
        assert (await score(2)).step == 2


async def test_an_adaptive_run_is_not_resumed_far_past_what_it_has_seen(api):
    await api.score(**await start(api, "one", settings=ADAPTIVE))
    assert "rcrl runs rewind r 50" in refused(await post_start(api, "two", step=50), 409, "run_state_lost")
    await api.rewind(50)
    assert (await api.score(**await start(api, "two", step=50), step=50))["stage"]["index"] == 1


@pytest.mark.parametrize(("per_step", "per_episode"), [(2, 5), (3, 6), (4, 3), (3, None)])
def test_counted_steps_follow_episodes(per_step, per_episode):
    size = per_episode or per_step
    batches = [min(per_step, size - first) for first in range(0, size, per_step)] * 3
    steps = [step for step, groups in enumerate(batches) for _ in range(groups)]
    assert [step_of(count, per_step, per_episode) for count in range(len(steps))] == steps
    assert [count_at(step, per_step, per_episode) for step in range(len(batches))] == [*map(steps.index, set(steps))]


async def test_without_the_token_a_new_run_can_be_started_and_no_other(tmp_path):
    async with running(tmp_path / "rcrl.db") as api:
        del api.headers["Authorization"]
        await api.put_run(mode="swiss")
        refused(await post_start(api, "one", settings={}), 401, "unauthorized")
        own = await start(api, "one", settings={"mode": "swiss"})
        for order in {}, {"overwrite": True}, {"step": 1}:
            refused(await post_start(api, "two", **order), 401, "unauthorized")
        await api.score(**own)


async def test_a_group_that_the_last_stage_would_refuse_is_refused_at_the_first(api):
    rubric = [{"description": f"is {n}", "opposite": f"is not {n}"} for n in range(16)]
    group = {"run": "r", "completions": [str(n) for n in range(128)]}
    await api.put_run(rubric=rubric)
    assert "takes 520192 verdicts" in refused(await api.post_group(**group), 422, "invalid_request")
    await api.put_run(rubric=rubric, criteria_per_group=15)
    await api.score(**group)


async def test_128_rollouts_of_32_000_tokens_fit_in_a_body(api):
    text = "\N{CJK UNIFIED IDEOGRAPH-6D77}" * 48_000  # 18 MB in all
    assert len((await api.score(completions=[text] * 128, split="eval", record=False))["rewards"]) == 128
