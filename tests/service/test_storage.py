"""The stores' files: privacy, format and moving runs."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis

from reward_service.errors import ServiceError, StartupError
from reward_service.runs import ledger
from reward_service.runs.records import RunRecord
from reward_service.runs.transfer import export_run, import_run
from reward_service.store.opening import open_backend
from tests.fakes.judge import FakeJudge
from tests.inprocess import REFUND, ok, refused, running
from tests.processes import RedisServer

pytestmark = pytest.mark.anyio
SECRET = "my-private-diagnosis"
FORMAT_1 = Path(__file__).with_name("format_1.json")


def on_disk(folder):
    def holds_secret(path):
        try:
            return SECRET.encode() in path.read_bytes()
        except (FileNotFoundError, IsADirectoryError):  # Redis swaps its files as it rewrites them.
            return False

    return any(map(holds_secret, list(folder.rglob("*"))))


async def score_secrets(api):
    for split, step in ("train", 0), ("eval", 0), ("eval", 1):
        await api.score(run="r", split=split, step=step, prompt=SECRET, completions=[SECRET, f"good {SECRET}"])


async def test_delete_leaves_no_text_in_sqlite(api, tmp_path):
    await api.put_run()
    await score_secrets(api)
    assert on_disk(tmp_path)
    await api.delete("/runs/r")
    assert not on_disk(tmp_path)
    assert (tmp_path / "rcrl.db").stat().st_mode & 0o077 == 0


async def test_delete_leaves_no_text_in_redis_even_during_a_rewrite(tmp_path):
    options = "--appendonly", "yes", "--save", "3600 1", "--rdbcompression", "no", "--rdb-key-save-delay", "20000"
    with RedisServer(tmp_path, *options) as server, redis.Redis.from_url(server.url) as connection:
        async with running(server.url) as api:
            await api.put_run()
            await score_secrets(api)
            assert on_disk(tmp_path)
            connection.bgsave()
            await api.delete("/runs/r")
            assert not on_disk(tmp_path)
        assert connection.keys() == [b"rcrl:format"]


async def test_a_run_can_keep_no_text(api, tmp_path):
    await api.put_run(keep_rollouts=False)
    await api.put_run(mode="swiss")
    await score_secrets(api)
    assert not on_disk(tmp_path)


async def test_a_run_can_stop_keeping_text(stored, store, tmp_path):
    before = await stored.put_run()
    await score_secrets(stored)
    assert (await stored.put_run(keep_rollouts=False))["fingerprint"] == before["fingerprint"]
    assert not on_disk(tmp_path)
    await stored.put_run()
    await stored.score(run="r", step=2, prompt=SECRET)
    async with open_backend(store) as backend:
        assert SECRET not in (await export_run(backend, "r")).model_dump_json()


async def test_a_run_moves_between_stores_whole(api, tmp_path, empty_redis):
    await api.put_run(groups_per_step=1)
    await score_secrets(api)
    async with open_backend(str(tmp_path / "rcrl.db")) as source, open_backend(empty_redis) as target:
        content = (await export_run(source, "r")).model_dump_json()
        with pytest.raises(ServiceError, match="not a whole export"):
            await import_run(target, content[:-20])
        await import_run(target, content)
        with pytest.raises(ServiceError, match="already has"):
            await import_run(target, content)
    async with running(empty_redis) as moved:
        for path in "/runs/r", "/runs/r/history", "/runs/r/groups/0":
            assert await moved.read(path) == await api.read(path)


async def test_format_1_opens_and_goes_on(stored, store):
    async with open_backend(store) as backend:
        await import_run(backend, FORMAT_1.read_text())
    run = await stored.put_run(
        rubric=[{"description": "first"}, {"description": "second"}], steps_per_stage=2, groups_per_step=1
    )
    assert (run["groups"], run["next_step"], run["boundaries"]) == (3, 3, [2])
    assert run["fingerprint"] == "39c5a0457f6537c994bdac55f9f0f77c-d0f83dd3"
    assert len((await stored.read("/runs/r/history"))["progress"]) == 1
    assert (await stored.read("/runs/r/groups/0"))["rollouts"] == ["plain", "good good", "good"]
    result = await stored.score(run="r", step=None, split="eval", completions=["good good good"])
    assert (result["stage"]["index"], result["progress"]["win_rate"] > 0.5) == (1, True)


@pytest.fixture
async def upgraded(tmp_path, monkeypatch):
    """The service on a store that release 0.1 wrote."""
    monkeypatch.setattr(ledger, "REPLY_SECONDS", 10**10)
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript(FORMAT_1.with_suffix(".sql").read_text())
    async with running(tmp_path / "old.db") as api:
        yield api


async def test_a_plain_run_of_release_0_1_keeps_its_fingerprint_replies_and_rewards(upgraded):
    group = {"run": "text", "step": 2, "completions": ["plain", "good", "a", "b", "good good"]}
    kept = await upgraded.score(**group, id="kept")
    assert upgraded.judge.calls == 0
    again = await upgraded.score(**group, id="new", fingerprint="d249de346a1eeaf7b0827988e4a359aa")
    assert again["rewards"] == pytest.approx(kept["rewards"], abs=1e-9)
    assert (await upgraded.read("/runs/default"))["fingerprint"] == "7367baf8911d8a8bc50b6e8eec1f4845"


async def test_a_run_of_release_0_1_with_turns_is_amended_and_keeps_its_curve(upgraded, tmp_path):
    prompt = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Refund me."}]
    probe = {"run": "agent", "split": "eval", "step": 1, "prompt": prompt, "completions": [REFUND]}
    async with running(tmp_path / "old.db", FakeJudge(layout="newer").guarded()) as api:
        assert "`rcrl runs amend agent`" in refused(await api.post_group(**probe), 409, "run_changed")
        assert "prompt layout" in ok(await api.patch("/runs/agent", json={}))["amendments"][0]["changes"][0]
        assert (await api.score(**probe))["progress"]["win_rate"] < 0.5
        assert all(rollout.is_plain for rollout in api.judge.last_case.typed)  # as its references are


async def test_every_field_of_format_1_is_written_back_under_its_name():
    stored = json.loads(json.loads(FORMAT_1.read_text())["tables"]["run"]["record"])
    record = RunRecord.model_validate(stored)
    written = json.loads(record.model_dump_json(by_alias=True)) | {"plan": stored["plan"]}  # A plan gains settings.
    assert {name: written[name] for name in stored} == stored
    assert record.plan.digest() == stored["plan_digest"]


@pytest.mark.parametrize(
    ("pragma", "cause"), [("user_version = 2", "format 2"), ("application_id = 7", "another program")]
)
async def test_a_newer_or_foreign_database_is_refused(tmp_path, pragma, cause):
    async with open_backend(str(tmp_path / "db")):
        pass
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.execute(f"PRAGMA {pragma}")
    with pytest.raises(StartupError, match=cause):
        await open_backend(str(tmp_path / "db")).__aenter__()


async def test_a_newer_redis_format_is_refused(empty_redis):
    with redis.Redis.from_url(empty_redis) as connection:
        connection.set("rcrl:format", 2)
    with pytest.raises(StartupError, match="format 2"):
        await open_backend(empty_redis).__aenter__()
