"""Finished work, kept so that a command that is cut off can resume."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from rcrl_client.digest import digest

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


class Cache:
    """Each result is stored under a digest of all that shapes it, so that other settings never find it."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path

    def fill(
        self, label: str, context: Any, items: Sequence[T], work: Callable[[list[T]], Sequence[Any]], batch_size: int
    ) -> list[Any]:
        """Each item's result, calling `work` on batches of those not yet done under `context`. All are JSON."""
        keys = [digest(context, item) for item in items]
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as db:
                db.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT NOT NULL)")

                def stored(key: str) -> Any:
                    return db.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()

                wanted = dict(zip(keys, items, strict=True))
                missing = [key for key in wanted if stored(key) is None]
                with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress:
                    task = progress.add_task(escape(label), total=len(wanted), completed=len(wanted) - len(missing))
                    for start in range(0, len(missing), batch_size):
                        batch = missing[start : start + batch_size]
                        values = map(json.dumps, work([wanted[key] for key in batch]))
                        with db:
                            db.executemany(
                                "INSERT OR IGNORE INTO results VALUES (?, ?)", zip(batch, values, strict=True)
                            )
                        progress.advance(task, len(batch))
                return [json.loads(stored(key)[0]) for key in keys]
        except sqlite3.Error as error:
            raise OSError(f"{self.path}: {error}") from None
