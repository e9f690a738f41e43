"""Copy a store that may be in use."""

from contextlib import aclosing
from pathlib import Path

from .backend import Backend, Changes
from .sqlite import SqliteBackend


async def back_up(source: Backend, path: Path) -> int:
    """Write a SQLite store with each run as it stood at one moment. Return how many runs there were."""
    async with aclosing(SqliteBackend(path)) as copy:
        for name in await source.names():
            await copy.write(name, None, Changes(rows={**await source.snapshot(name)}))
        for key, value in (await source.measurements()).items():
            await copy.keep_measurement(key, value)
        await copy.seal()
        return len(await copy.names())
