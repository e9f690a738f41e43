"""The store's files under readers, restores, backups and old libraries."""

import asyncio
import json
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
import redis
from typer.testing import CliRunner

from reward_service.cli.main import app
from reward_service.errors import StartupError
from reward_service.store import scrubber, sqlite
from reward_service.store.backend import RECORD, Changes
from reward_service.store.opening import open_backend
from tests.inprocess import ok, refused, running, until
from tests.service.test_storage import on_disk, score_secrets

pytestmark = pytest.mark.anyio


async def runs_command(*arguments):
    done = await asyncio.to_thread(CliRunner().invoke, app, ["runs", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output


@contextmanager
def reading(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM rows").fetchone()
        yield


async def test_it_uses_no_sql_that_old_sqlite_lacks(tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        (db := connect(*args, **options)).set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with running(tmp_path / "db") as api:
        await api.put_run()
        await score_secrets(api)
        await runs_command("backup", tmp_path / "copy", "--store", tmp_path / "db")
        await api.delete("/runs/r")
    newer = re.compile(r"ON CONFLICT|RETURNING|VACUUM INTO|sqlite_schema|STRICT")
    assert len(statements) > 50
    assert not list(filter(newer.search, statements))
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    with pytest.raises(StartupError, match=r"needs 3\.8\.8"):
        await open_backend(str(tmp_path / "db")).__aenter__()


@pytest.mark.parametrize("fault", ["query_only = ON", "max_page_count = 1"])
async def test_sqlite_that_takes_no_write_is_not_ready(tmp_path, monkeypatch, fault):
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *args, **kw: opened.append(connect(*args, **kw)) or opened[-1])
    async with running(tmp_path / "db") as api:
        opened[0].execute(f"PRAGMA {fault}")
        refused(await api.get("/readyz"), 503, "store_unavailable")
        opened[0].executescript("PRAGMA query_only = OFF; PRAGMA max_page_count = 100000")
        ok(await api.get("/readyz"))


async def test_a_store_whose_file_is_gone_takes_no_write(api, tmp_path):
    (tmp_path / "rcrl.db").unlink()
    assert "deleted or replaced" in refused(await api.get("/readyz"), 503, "store_unavailable")
    refused(await api.post_group(), 503, "store_unavailable")


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
async def test_redis_that_takes_no_write_is_not_ready(empty_redis, setting):
    async with running(empty_redis) as api:
        with redis.Redis.from_url(empty_redis) as connection:
            connection.config_set(setting, 1)
            try:
                refused(await api.get("/readyz"), 503, "store_unavailable")
            finally:
                connection.config_set(setting, 0)
        ok(await api.get("/readyz"))


@pytest.mark.parametrize(("method", "body"), [("DELETE", None), ("PUT", {"keep_rollouts": False})])
async def test_erasing_is_not_confirmed_until_the_text_is_off_the_disk(api, tmp_path, monkeypatch, method, body):
    monkeypatch.setattr(scrubber, "WAIT_SECONDS", 0.05)
    await api.put_run()
    await score_secrets(api)
    with reading(tmp_path / "rcrl.db"):
        for _ in range(2):
            assert "still in" in refused(await api.request(method, "/runs/r", json=body), 503, "store_unavailable")
        await api.score()
        assert on_disk(tmp_path)
    await until(lambda: not on_disk(tmp_path))  # with no further request
    monkeypatch.undo()
    assert (await api.request(method, "/runs/r", json=body)).is_success
    refused(await api.delete("/runs/other"), 404, "run_not_found")


async def test_a_backup_of_a_busy_store_is_whole_and_private(stored, store, tmp_path):
    await stored.put_run(groups_per_step=1)
    async with open_backend(store) as backend:
        await backend.keep_measurement("judge", "depth")
    await score_secrets(stored)
    (copy := tmp_path / "out" / "copy.db").parent.mkdir()
    copy.write_text("last night's")
    backing_up, scored = asyncio.create_task(runs_command("backup", copy, "--store", store)), 1
    while not backing_up.done():
        await stored.score(run="r", step=None, id=str(scored := scored + 1))
    await backing_up
    assert ([path.name for path in copy.parent.iterdir()], copy.stat().st_mode & 0o077) == (["copy.db"], 0)
    async with running(copy) as restored, open_backend(str(copy)) as backend:
        groups, history = (await restored.read("/runs/r"))["groups"], await restored.read("/runs/r/history")
        assert 1 <= groups == sum(step["groups"] for step in history["steps"]) <= scored
        assert await restored.read("/runs/r/groups/0") == await stored.read("/runs/r/groups/0")
        assert await backend.measurement("judge") == "depth"


async def write(backend, count):
    for _ in range(count):
        record = (await backend.get("r", [RECORD])).get(RECORD)
        rows = {RECORD: str(int(record or 0) + 1), ("steps", record or "0"): "x" * 20_000}
        assert await backend.write("r", record, Changes(rows=rows))


@pytest.mark.parametrize("restored", [None, "backup", "older copy", "later copy"])
@pytest.mark.parametrize("writes", [3, 300])  # The log is reused after 4 MiB.
async def test_a_stale_log_is_refused_after_a_restore_but_not_a_crash(tmp_path, monkeypatch, restored, writes):
    monkeypatch.setattr(sqlite, "CHECK_SECONDS", 60)  # as if every write came in one burst
    live, crashed = tmp_path / "live", tmp_path / "crashed"
    async with open_backend(str(live / "db")) as backend:
        await write(backend, 2)
    shutil.copy(live / "db", tmp_path / "older copy")
    async with open_backend(str(live / "db")) as backend:
        await write(backend, 1)
        await backend.scrub()  # Otherwise the older copy would be the very file that the log goes on from.
        await runs_command("backup", tmp_path / "backup", "--store", live / "db")
        await write(backend, writes)
        shutil.copytree(live, crashed)
        await backend.scrub()
        await write(backend, 1)
    shutil.copy(live / "db", tmp_path / "later copy")
    if restored:
        shutil.copy(tmp_path / restored, crashed / "db")
        (crashed / "db").chmod(0o644)
        before = {path: path.read_bytes() for path in crashed.iterdir()}
        with pytest.raises(StartupError, match="delete db-wal and db-shm"):
            await open_backend(str(crashed / "db")).__aenter__()
        assert {path: path.read_bytes() for path in crashed.iterdir()} == before
        (crashed / "db-wal").unlink()
    async with open_backend(str(crashed / "db")) as backend:
        expected = {None: 3 + writes, "backup": 3, "older copy": 2, "later copy": 4 + writes}[restored]
        assert await backend.get("r", [RECORD]) == {RECORD: str(expected)}
        assert not any(path.stat().st_mode & 0o077 for path in crashed.iterdir())


async def test_an_export_is_private_over_a_loose_file_and_never_replaces_a_store(api, tmp_path):
    await api.put_run()
    store, file, link = tmp_path / "rcrl.db", tmp_path / "run.json", tmp_path / "link"
    file.write_text("old")
    file.chmod(0o666)
    link.symlink_to(file)
    with file.open() as opened_by_another:
        await runs_command("export", "r", link, "--store", store)
        assert opened_by_another.read() == "old"
    assert (json.loads(file.read_text())["name"], file.stat().st_mode & 0o077, link.is_symlink()) == ("r", 0, True)
    for command in ["export", "r"], ["backup"]:
        for target in store, f"{store}-wal":
            with pytest.raises(StartupError, match="name another file"):
                await runs_command(*command, target, "--store", store)
