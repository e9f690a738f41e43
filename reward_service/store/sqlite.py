"""The default backend: one SQLite file."""

import asyncio
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..errors import ServiceError, StartupError
from .backend import FORMAT, RECORD, Changes, Row, Table, require_format

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"rcrl")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS rows (run TEXT, tbl TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (run, tbl, key));
CREATE INDEX IF NOT EXISTS names ON rows (run) WHERE tbl = 'run';
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ROW = "FROM rows WHERE run = ? AND tbl = ? AND key = ?"
_MEASUREMENTS = "", "measurements"  # no run has an empty name


class SqliteBackend:
    def __init__(self, path: Path) -> None:
        try:
            self._db = _connect(path)
        except (OSError, sqlite3.Error) as error:
            raise StartupError(f"cannot open the store {path}: {error}") from None
        # One thread owns the connection, so that a slow disk never stalls the health checks.
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def names(self) -> list[str]:
        return await self._column("SELECT run FROM rows WHERE tbl = 'run'")

    async def get(self, run: str, rows: Sequence[Row]) -> Mapping[Row, str]:
        return await self._call(lambda: {row: value for row in rows if (value := self._value(run, row)) is not None})

    async def keys(self, run: str, table: Table) -> list[str]:
        return await self._column("SELECT key FROM rows WHERE run = ? AND tbl = ?", run, table)

    async def write(self, run: str, expected: str | None, changes: Changes) -> bool:
        def write() -> bool:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                if self._value(run, RECORD) != expected:
                    return False
                for table in changes.cleared:
                    db.execute("DELETE FROM rows WHERE run = ? AND tbl = ?", (run, table))
                for row, value in changes.rows.items():
                    if value is None:
                        db.execute(f"DELETE {_ROW}", (run, *row))
                    else:
                        upsert = "INSERT INTO rows VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"
                        db.execute(upsert, (run, *row, value))
            return True

        return await self._call(write)

    async def delete(self, run: str) -> None:
        await self._column("DELETE FROM rows WHERE run = ?", run)

    async def scrub(self) -> None:
        await self._column("PRAGMA wal_checkpoint(TRUNCATE)")  # The log still holds the deleted text.

    async def measurement(self, key: str) -> str | None:
        return next(iter(await self._column(f"SELECT value {_ROW}", *_MEASUREMENTS, key)), None)

    async def keep_measurement(self, key: str, value: str) -> str:
        await self._column("INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?)", *_MEASUREMENTS, key, value)
        return await self.measurement(key) or value

    async def ping(self) -> None:
        await self._column("SELECT 1 FROM rows LIMIT 1")

    async def aclose(self) -> None:
        await self._call(self._db.close)
        self._thread.shutdown()

    def _value(self, run: str, row: Row) -> str | None:
        found = self._db.execute(f"SELECT value {_ROW}", (run, *row)).fetchone()
        return found[0] if found else None

    async def _column(self, sql: str, *values: str) -> list[str]:
        return await self._call(lambda: [row[0] for row in self._db.execute(sql, values)])

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise ServiceError("store_unavailable", f"the SQLite store failed: {error}") from None


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)  # It holds rollouts.
    db = sqlite3.connect(path.absolute(), isolation_level=None, check_same_thread=False)
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        db.executescript(_SCHEMA)
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise StartupError(f"{path} is another program's database; choose another --store")
    require_format(db.execute("PRAGMA user_version").fetchone()[0], f"the store {path}")
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
    return db
