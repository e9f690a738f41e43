"""From `--store` to a backend."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from ..errors import StartupError
from .backend import Backend
from .sqlite import SqliteBackend


@asynccontextmanager
async def open_backend(
    location: str, password_file: Path | None = None, *, create: bool = True
) -> AsyncIterator[Backend]:
    if location.startswith(("redis://", "rediss://", "unix://")):
        from .redis import RedisBackend

        password = password_file.read_text("utf-8-sig").strip() if password_file else None
        async with aclosing(RedisBackend(location, password)) as redis:
            await redis.check_format()
            yield redis
    elif "://" in location or not location:
        raise StartupError("--store must be a file's path or a redis:// URL")
    elif not create and not Path(location).expanduser().exists():
        raise StartupError(f"there is no store at {location}; see --store")
    else:
        async with aclosing(SqliteBackend(Path(location).expanduser())) as sqlite:
            if create:  # An earlier process may have ended between a deletion and its scrub.
                await sqlite.scrub()
            yield sqlite
