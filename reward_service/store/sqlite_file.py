"""Open a SQLite store: check the library and the files, and make the tables."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from ..errors import StartupError
from .backend import FORMAT, require_format
from .stamps import has_foreign_log, start_stamping

OLDEST_SQLITE = (3, 8, 8)  # for wal_checkpoint(TRUNCATE)
BUSY_MS = 5000

_APPLICATION_ID = int.from_bytes(b"rcrl")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS rows (run TEXT, tbl TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (run, tbl, key));
CREATE INDEX IF NOT EXISTS names ON rows (run) WHERE tbl = 'run';
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def files_of(path: Path) -> list[Path]:
    """The store, its log and the log's index."""
    return [Path(f"{path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")]


def connect(path: Path) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise StartupError(f"this Python has SQLite {sqlite3.sqlite_version}, and a store needs {oldest} or Redis")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)  # It holds rollouts.
    store, log, index = files_of(path)
    if has_foreign_log(store):
        raise StartupError(
            f"{log} is the log of another state of {path}, which was restored or replaced, and opening them together "
            f"would ruin it. To use the file as it is, stop the service, and delete {log.name} and {index.name}"
        )
    db = sqlite3.connect(store, BUSY_MS / 1000, isolation_level=None, check_same_thread=False)
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        db.executescript(_SCHEMA)
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise StartupError(f"{path} is another program's database; choose another --store")
    require_format(db.execute("PRAGMA user_version").fetchone()[0], f"the store {path}")
    for file in store, log, index:  # A restored copy has the mode that `cp` gave it.
        with suppress(OSError):
            os.chmod(file, file.stat().st_mode & 0o700)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
    db.execute("PRAGMA wal_autocheckpoint = 10000").fetchone()  # Only a backstop: the backend does it sooner.
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'stamp'").fetchone():
        with db:
            db.execute("BEGIN IMMEDIATE")
            start_stamping(db)
    return db


def empty_log(db: sqlite3.Connection) -> bool:
    """Move the log into the file. False, at once, if another process is still reading an earlier state."""
    db.execute("PRAGMA busy_timeout = 0")
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {BUSY_MS}")
