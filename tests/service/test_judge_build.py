"""A run notices new weights, another depth and int8."""

import pytest

from reward_service.judge.base import Build
from tests.fakes.judge import FakeJudge
from tests.inprocess import refused, running

pytestmark = pytest.mark.anyio


def judge_of(*build):
    judge = FakeJudge()
    judge.build = Build(*build)
    return judge


async def scored_fingerprint(store, judge):
    async with running(store, judge) as api:
        fingerprint = (await api.put_run())["fingerprint"]
        await api.score(run="r", fingerprint=fingerprint)
        assert (await api.read("/runs/r"))["fingerprint"] == fingerprint
        assert (await api.read("/judge"))["depth"] == judge.build.depth
        return fingerprint


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (("new", 20, False), "other weights under that name"),
        (("old", 22, False), "--depth 22, not 20"),
        (("old", None, False), "--depth full, not 20"),
        (("old", 20, True), "in int8"),
    ],
)
async def test_another_build_is_refused_by_name_and_has_another_fingerprint(tmp_path, other, cause):
    first = await scored_fingerprint(tmp_path / "a.db", judge_of("old", 20, False))
    assert await scored_fingerprint(tmp_path / "b.db", judge_of(*other)) != first
    async with running(tmp_path / "a.db", judge_of(*other)) as api:
        assert cause in refused(await api.post_group(run="r"), 409, "run_changed")


async def test_a_run_that_never_knew_its_revision_goes_on_at_full_depth(tmp_path):
    before = await scored_fingerprint(tmp_path / "a.db", judge_of())
    assert await scored_fingerprint(tmp_path / "a.db", judge_of("now known")) == before
