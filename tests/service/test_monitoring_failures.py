"""A failure in monitoring never withholds a reward."""

import pytest

from reward_service.store.backend import RECORD, Changes
from reward_service.store.opening import open_backend
from tests.inprocess import running

pytestmark = pytest.mark.anyio


async def train(api):
    await api.put_run(pacing="adaptive", steps_per_stage=2, min_steps_per_stage=1, groups_per_step=1)
    return [
        await api.score(run="r", step=None, id=f"{split}{step}", split=split)
        for step in range(3)
        for split in ("eval", "train")
    ]


@pytest.mark.parametrize(
    "broken",
    [
        "monitoring.observation.group_metrics",
        "monitoring.history.add_step",
        "monitoring.history.add_probe",
        "monitoring.alerts.AlertState.observe",
        "monitoring.kept.add_sample",
        "monitoring.kept.add_references",
        "monitoring.progress.references",
        "scoring.versus.Versus.win_rates",
        "curriculum.pacing.has_peaked",
    ],
)
async def test_a_bug_costs_no_reward_count_or_retry(api, tmp_path, monkeypatch, broken):
    expected, raised = [reply["rewards"] for reply in await train(api)], []

    def bug(*_, **__):
        raised.append(True)
        raise ZeroDivisionError

    monkeypatch.setattr(f"reward_service.{broken}", bug)
    async with running(tmp_path / "broken.db") as other:
        replies = await train(other)
        assert ([reply["rewards"] for reply in replies], bool(raised)) == (expected, True)
        assert await other.score(run="r", step=None, id="train2") == replies[-1]
        run = await other.read("/runs/r")
        assert (run["groups"], run["latest_step"], run["next_step"]) == (3, 2, 3)
        await other.read("/runs/r/history")


async def test_damaged_rows_cost_only_the_curve(api, tmp_path):
    first = await api.score()
    async with open_backend(str(tmp_path / "rcrl.db")) as backend:
        rows = {(table, key): "{" for table in ("steps", "references") for key in await backend.keys("default", table)}
        assert await backend.write("default", (await backend.get("default", [RECORD]))[RECORD], Changes(rows=rows))
    assert (await api.score(step=1))["rewards"] == first["rewards"]
    probe = await api.score(step=2, split="eval")
    assert (probe["rewards"], probe["progress"]["win_rate"]) == (first["rewards"], None)
    assert "could not compare" in probe["progress"]["reason"]
