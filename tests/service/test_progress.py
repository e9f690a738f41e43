"""The progress curve, adaptive pacing, alerts and what is kept, on both stores."""

import pytest

from reward_service.monitoring import history
from reward_service.monitoring import kept as kept_text
from tests.inprocess import running

pytestmark = pytest.mark.anyio


async def probe(api, step, completions, prompt="p", **fields):
    return await api.score(run="r", split="eval", step=step, prompt=prompt, completions=completions, **fields)


@pytest.mark.parametrize("split", ["train", "eval"])
async def test_win_rate_against_the_start(stored, split):
    await stored.put_run(verdicts="hard")
    await stored.score(run="r", split=split, prompt="p", completions=["good", "good good good"])
    await stored.score(run="r", split=split, prompt="q", completions=["good"])
    assert (await probe(stored, 100, ["good good"]))["progress"] | {"interval": None} == {
        "win_rate": 0.5,
        "interval": None,
        "criteria": {"prompt_alignment": 0.5, "plot_coherence": 0.5},
        "verdicts": 12,
        "reason": None,
    }
    assert (await probe(stored, 100, ["good good", "good", "", "good good"], "q"))["progress"]["win_rate"] == 0.625
    [point] = (await stored.read("/runs/r/history"))["progress"]
    assert (point["step"], point["prompts"], point["win_rate"]) == (100, 2, 0.5625)
    assert point["interval"][0] < 0.5 < point["win_rate"] < point["interval"][1]


async def test_no_reference_is_null_with_the_reason(stored):
    await stored.put_run()
    for step, prompt, reason in (0, "p", "is the start"), (5, "new", "were kept at step 0"):
        progress = (await probe(stored, step, ["a"], prompt))["progress"]
        assert progress["win_rate"] is None
        assert reason in progress["reason"]
    assert (await stored.read("/runs/r/history"))["progress"] == []


async def test_progress_changes_no_reward_and_its_failure_costs_none(stored):
    await stored.put_run()
    await probe(stored, 0, ["start"])
    group = ["good", "plain", "good good"]
    evaluated, trained = (
        await probe(stored, 5, group),
        await stored.score(run="r", step=5, prompt="p", completions=group),
    )
    assert evaluated["rewards"] == trained["rewards"]
    assert evaluated["usage"]["verdicts"] == trained["usage"]["verdicts"]
    stored.judge.failing = True
    result = await probe(stored, 6, ["alone"])
    assert (result["rewards"], result["progress"]["win_rate"]) == ([0.5], None)
    assert "judge is down" in result["progress"]["reason"]


async def test_a_second_judge_draws_the_curve(tmp_path, service):
    second = {"progress_engine": "openai", "progress_engine_url": service.engine.url}
    async with running(tmp_path / "db", **second) as api:
        api.judge.merit = lambda rollout, _: -rollout.count("good")
        await api.put_run(verdicts="hard")
        await probe(api, 0, ["plain"])
        result = await probe(api, 1, ["good", "good good"])
        assert (result["rewards"], result["progress"]["win_rate"]) == ([1, 0], 1)
        assert (await api.read("/runs/r/history"))["progress"][0]["judge"] == "fake-judge"


@pytest.mark.parametrize(("peak", "earliest", "latest"), [(0, 10, 15), (24, 23, 35), (1000, 40, 40)])
async def test_adaptive_pacing_follows_the_probes(stored, peak, earliest, latest):
    stored.judge.merit = lambda rollout, _: float(rollout.split()[0])
    await stored.put_run(pacing="adaptive", steps_per_stage=20, min_steps_per_stage=10, max_steps_per_stage=40)
    stages = []
    for step in range(42):
        if step % 2 == 0:
            await probe(stored, step, [f"{0.05 * min(step, 2 * peak - step)} at {step}"])
        result = await stored.score(run="r", step=step, completions=["0 a", "1 b"])
        stages.append(result["stage"]["index"])
        assert "no_probes" not in [alert["name"] for alert in result["alerts"]]
    opened = (await stored.read("/runs/r"))["boundaries"][0]
    assert earliest <= opened <= latest
    assert stages.index(1) == opened


async def test_adaptive_pacing_says_when_it_has_no_probes(stored):
    await stored.put_run(pacing="adaptive", steps_per_stage=10)
    results = [await stored.score(run="r", step=step) for step in (1, 29, 30)]
    assert [alert["name"] for alert in results[0]["alerts"]] == ["no_probes"]
    assert [result["stage"]["index"] for result in results] == [0, 0, 1]


async def test_an_alert_reaches_replies_and_history(stored):
    for step in range(90):
        words = [f"w{number}" for number in range(20 if step < 60 else 200)]
        result = await stored.score(step=step, completions=[" ".join(words), " ".join(words[::-1])])
        assert step >= 60 or not result["alerts"]
    assert "length_growth" in [alert["name"] for alert in result["alerts"]]
    assert (await stored.read("/runs/default/history"))["alerts"] == result["alerts"]
    assert (await stored.rewind(55, "default"))["alerts"] == []


async def test_what_is_kept_is_bounded(stored, monkeypatch):
    monkeypatch.setattr(history, "HISTORY_ROWS", 8)
    monkeypatch.setattr(kept_text, "SAMPLES", 3)
    monkeypatch.setattr(kept_text, "REFERENCE_PROMPTS", 2)
    await stored.put_run(verdicts="hard")
    for prompt in "abc":
        await stored.score(run="r", prompt=prompt)
    await probe(stored, 0, ["x"], "probe")
    measured = [(await probe(stored, 1, ["y"], prompt))["progress"]["win_rate"] for prompt in ("b", "c", "probe")]
    assert [rate is not None for rate in measured] == [True, False, True]
    for step in range(1, 30):
        await stored.score(run="r", step=step)
    steps = [row["step"] for row in (await stored.read("/runs/r/history"))["steps"]]
    assert (len(steps) <= 8, steps[0], steps[-1]) == (True, 0, 29)
    assert [row["step"] for row in (await stored.read("/runs/r/history", points=2))["steps"]] == [0, 29]
    kept = await stored.read("/runs/r/groups")
    assert [group["step"] for group in kept] == [29, 28, 27]
    assert (await stored.get(f"/runs/r/groups/{kept[-1]['number'] - 1}")).status_code == 404
    group = await stored.read(f"/runs/r/groups/{kept[0]['number']}")
    assert group["matrix"] == [[0.5, 0, 0], [1, 0.5, 1], [1, 0, 0.5]]


async def test_alerts_follow_steps_that_go_back(stored):
    for step in *range(60), 500, 501, *range(60, 90):
        words = [f"w{number}" for number in range(200 if 60 <= step < 500 else 20)]
        result = await stored.score(step=step, completions=[" ".join(words), " ".join(words[::-1])])
    assert "length_growth" in [alert["name"] for alert in result["alerts"]]


async def test_a_probe_is_kept_though_the_count_moves_on_while_it_is_judged(stored):
    await stored.put_run(groups_per_step=1)
    group = {"run": "r", "completions": ["a", "b"]}
    await stored.post(
        "/score_groups", json={"groups": [group | {"prompt": "p", "split": "eval"}, group | {"prompt": "q"}]}
    )
    result = await probe(stored, None, ["a", "b"])
    assert (result["step"], result["progress"]["win_rate"]) == (1, pytest.approx(0.5))
