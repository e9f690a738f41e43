"""The default backend: one SQLite file. Its SQL is that of old releases too, which long-lived systems still have."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from ..errors import ServiceError, StartupError
from .backend import RECORD, Changes, Row, Table
from .sqlite_file import connect, empty_log
from .stamps import restamp

T = TypeVar("T")

_ROW = "run = ? AND tbl = ? AND key = ?"
_MEASUREMENTS, _PING = ("", "measurements"), ("", "ping", "")  # no run has an empty name
CHECK_SECONDS = 0.05
_LOG_BYTES, _WRITE_BYTES = 4 * 2**20, 24_576  # A write logs some whole pages beside its rows.
_PING_BYTES = 16_384  # A disk with room for less cannot take a group.


class SqliteBackend:
    def __init__(self, path: Path) -> None:
        try:
            self._db = connect(path)
            self._path = path.resolve()
            self._inode = self._path.stat().st_ino
        except (OSError, sqlite3.Error) as error:
            raise StartupError(f"cannot open the store {path}: {error}") from None
        self._check_at = 0.0
        self._logged = 0  # about how many bytes the log holds
        # One thread owns the connection, so that a slow disk never stalls the health checks.
        self._thread = ThreadPoolExecutor(1, "sqlite")

    async def names(self) -> list[str]:
        return await self._column("SELECT run FROM rows WHERE tbl = 'run'")

    async def get(self, run: str, rows: Sequence[Row]) -> Mapping[Row, str]:
        return await self._call(lambda: {row: value for row in rows if (value := self._value(run, *row)) is not None})

    async def keys(self, run: str, table: Table) -> list[str]:
        return await self._column("SELECT key FROM rows WHERE run = ? AND tbl = ?", run, table)

    async def snapshot(self, run: str) -> dict[Row, str]:
        sql = "SELECT tbl, key, value FROM rows WHERE run = ?"
        return await self._call(lambda: {(table, key): value for table, key, value in self._db.execute(sql, [run])})

    async def write(self, run: str, expected: str | None, changes: Changes) -> bool:
        def write() -> bool:
            with self._writing() as db:
                if self._value(run, *RECORD) != expected:
                    return False
                for table in changes.cleared:
                    db.execute("DELETE FROM rows WHERE run = ? AND tbl = ?", (run, table))
                for row, value in changes.rows.items():
                    self._put((run, *row), value)
            return True

        return await self._call(write)

    async def delete(self, run: str) -> None:
        await self._change(lambda: self._db.execute("DELETE FROM rows WHERE run = ?", [run]))

    async def scrub(self) -> bool:
        def scrub() -> bool:
            self._check_at = 0  # The new log needs a stamp.
            return empty_log(self._db)  # Until then, the file and the log hold the text.

        return await self._call(scrub)

    async def measurements(self) -> dict[str, str]:
        sql = "SELECT key, value FROM rows WHERE run = ? AND tbl = ?"
        return await self._call(lambda: dict(self._db.execute(sql, _MEASUREMENTS)))

    async def measurement(self, key: str) -> str | None:
        return await self._call(lambda: self._value(*_MEASUREMENTS, key))

    async def keep_measurement(self, key: str, value: str) -> str:
        sql = "INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?)"
        await self._change(lambda: self._db.execute(sql, (*_MEASUREMENTS, key, value)))
        return await self.measurement(key) or value

    async def ping(self) -> None:
        await self._change(lambda: self._put(_PING, secrets.token_hex(_PING_BYTES // 2)))

    async def seal(self) -> None:
        """Make it one file with no log, as a backup must be."""
        await self._column("PRAGMA journal_mode = DELETE")

    async def aclose(self) -> None:
        await self._call(self._db.close)
        self._thread.shutdown()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        if self._logged >= _LOG_BYTES:  # We start the log again, not SQLite, so that its first write has a stamp.
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            self._logged = self._check_at = 0
        self._logged += _WRITE_BYTES
        # These two checks would add 6% to a group's time, so a burst of writes shares them.
        if checked := time.monotonic() >= self._check_at:
            self._require_the_file()
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            if checked:
                restamp(db)
        if checked:
            self._check_at = time.monotonic() + CHECK_SECONDS

    def _require_the_file(self) -> None:
        """SQLite would go on writing to a file that nobody can open again."""
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                return
        raise sqlite3.OperationalError("its file was deleted or replaced; restart the service")

    def _value(self, run: str, table: str, key: str) -> str | None:
        found = self._db.execute(f"SELECT value FROM rows WHERE {_ROW}", (run, table, key)).fetchone()
        return found[0] if found else None

    def _put(self, row: tuple[str, str, str], value: str | None) -> None:
        self._logged += len(value or "")
        if value is None:
            self._db.execute(f"DELETE FROM rows WHERE {_ROW}", row)
        elif not self._db.execute(f"UPDATE rows SET value = ? WHERE {_ROW}", (value, *row)).rowcount:
            self._db.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", (*row, value))

    async def _change(self, work: Callable[[], object]) -> None:
        def change() -> None:
            with self._writing():
                work()

        await self._call(change)

    async def _column(self, sql: str, *values: str) -> list[str]:
        return await self._call(lambda: [row[0] for row in self._db.execute(sql, values)])

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (OSError, sqlite3.Error) as error:
            raise ServiceError("store_unavailable", f"the SQLite store failed: {error}") from None
