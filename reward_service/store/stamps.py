"""Tell whether the write-ahead log beside a SQLite file is its own.

SQLite does not check. After a crash and a restore it would replay the old log into the restored file, and ruin both. So
writes give the store a new random stamp, and a log belongs to a file only if it leads on from the file's stamp.
"""

import mmap
import re
import sqlite3
from contextlib import suppress
from pathlib import Path

_MARKER = b"\0rcrl stamp\0"  # Rows are JSON, which has no NUL, so no stored text can pass for it.
_STAMP = re.compile(re.escape(_MARKER) + b"(.{8})(.{8})", re.DOTALL)  # A row's values lie side by side in its page.
_NO_STAMP = bytes(8)
_LOG_HEADER, _FRAME_HEADER = 32, 24  # https://sqlite.org/fileformat.html#the_write_ahead_log


def start_stamping(db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS stamp (marker BLOB, before BLOB, now BLOB)")
    db.execute(
        "INSERT INTO stamp SELECT ?, ?, randomblob(8) WHERE NOT EXISTS (SELECT 1 FROM stamp)", (_MARKER, _NO_STAMP)
    )


def restamp(db: sqlite3.Connection) -> None:
    db.execute("UPDATE stamp SET before = now, now = randomblob(8)")


def has_foreign_log(path: Path) -> bool:
    """Call it before SQLite opens the file. A running service can move on between two reads, but not every time."""
    return all(_differ(path) for _ in range(5))


def _differ(path: Path) -> bool:
    logged = _logged_stamps(Path(f"{path}-wal"))
    if logged is None or not path.stat().st_size:  # SQLite itself discards the log of an empty file.
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[18:20] != b"\2\2":  # It keeps no log, like a backup.
            return True
        stamps = {found[2] for found in _STAMP.finditer(content)} or {_NO_STAMP}
    return bool(logged) and stamps.isdisjoint(logged)


def _logged_stamps(log: Path) -> list[bytes] | None:
    """None if it has nothing to replay. A log is reused from its start, so only frames with the header's salt count."""
    stamps: list[bytes] | None = None
    with suppress(FileNotFoundError), log.open("rb") as file:
        header = file.read(_LOG_HEADER)
        size = _FRAME_HEADER + min(int.from_bytes(header[8:12]), 2**16)
        while len(frame := file.read(size)) == size and frame[8:16] == header[16:24]:
            stamps = stamps or []
            if found := _STAMP.search(frame, _FRAME_HEADER):
                stamps += found.groups()
    return stamps
