"""The backend that replicas share: a Redis hash for each table of each run."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, RedisError, ResponseError

from ..errors import ServiceError, StartupError
from .backend import FORMAT, RECORD, TABLES, Changes, Row, Table, require_format

_NAMES, _FORMAT, _MEASUREMENTS, _PING = "rcrl:runs", "rcrl:format", "rcrl:measurements", "rcrl:ping"
_REWRITING = "aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress"

# KEYS: names, format, the run's tables. ARGV: run, format, expected record, then JSON commands on tables by position.
_WRITE = f"""
if (redis.call('HGET', KEYS[{3 + TABLES.index(RECORD[0])}], '{RECORD[1]}') or '') ~= ARGV[3] then return 0 end
local commands = cjson.decode(ARGV[4])
redis.call('SET', KEYS[2], ARGV[2])
redis.call('SADD', KEYS[1], ARGV[1])
for _, command in ipairs(commands) do
    redis.call(command[1], KEYS[3 + command[2]], unpack(command, 3))
end
return 1
"""


class RedisBackend:
    def __init__(self, url: str, password: str | None = None) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                password=password,
                decode_responses=True,
                max_connections=16,
                socket_timeout=10,
                socket_connect_timeout=5,
                # For a connection that a restart left stale. A write that is sent twice fails its compare-and-set.
                retry=Retry(NoBackoff(), 1, (ConnectionError,)),
            )
        except ValueError:
            raise StartupError("--store is not a Redis URL such as redis://host:6379/0") from None
        self._redis = Redis.from_pool(pool)
        self._write = self._redis.register_script(_WRITE)

    async def check_format(self) -> None:
        require_format(await _call(self._redis.get(_FORMAT)) or FORMAT, "the Redis store")

    async def names(self) -> list[str]:
        return list(await _call(self._redis.smembers(_NAMES)))

    async def get(self, run: str, rows: Sequence[Row]) -> Mapping[Row, str]:
        by_table = {table: [key for of, key in rows if of == table] for table in {table for table, _ in rows}}
        reads = self._redis.pipeline(transaction=False)
        for table, keys in by_table.items():
            reads.hmget(_hash(run, table), keys)
        return {
            (table, key): value
            for (table, keys), values in zip(by_table.items(), await _call(reads.execute()), strict=True)
            for key, value in zip(keys, values, strict=True)
            if value is not None
        }

    async def keys(self, run: str, table: Table) -> list[str]:
        return list(await _call(self._redis.hkeys(_hash(run, table))))

    async def snapshot(self, run: str) -> dict[Row, str]:
        reads = self._redis.pipeline(transaction=True)
        for table in TABLES:
            reads.hgetall(_hash(run, table))
        found = zip(TABLES, await _call(reads.execute()), strict=True)
        return {(table, key): value for table, rows in found for key, value in rows.items()}

    async def write(self, run: str, expected: str | None, changes: Changes) -> bool:
        commands: list[list[object]] = [["UNLINK", TABLES.index(table)] for table in changes.cleared]
        for (table, key), value in changes.rows.items():
            position = TABLES.index(table)
            commands.append(["HDEL", position, key] if value is None else ["HSET", position, key, value])
        keys = [_NAMES, _FORMAT, *(_hash(run, table) for table in TABLES)]
        return bool(await _call(self._write(keys, [run, FORMAT, expected or "", json.dumps(commands)])))

    async def delete(self, run: str) -> None:
        removal = self._redis.pipeline(transaction=True)
        removal.unlink(*(_hash(run, table) for table in TABLES))
        removal.srem(_NAMES, run)
        await _call(removal.execute())

    async def scrub(self) -> bool:
        """Redis's own files hold the text until they are rewritten."""
        return bool(await _call(self._rewrite(self._rewrite_log)) and await _call(self._rewrite(self._save)))

    async def measurements(self) -> dict[str, str]:
        return dict(await _call(self._redis.hgetall(_MEASUREMENTS)))

    async def measurement(self, key: str) -> str | None:
        value: str | None = await _call(self._redis.hget(_MEASUREMENTS, key))
        return value

    async def keep_measurement(self, key: str, value: str) -> str:
        await _call(self._redis.hsetnx(_MEASUREMENTS, key, value))
        return await self.measurement(key) or value

    async def ping(self) -> None:
        await _call(self._redis.set(_PING, 1, px=1))

    async def aclose(self) -> None:
        await self._redis.aclose()

    async def _rewrite(self, rewrite: Callable[[], Awaitable[bool]]) -> bool:
        try:
            return await rewrite()
        except ResponseError as error:
            # A managed Redis may forbid these commands. Then nothing more can be done.
            return not any(word in str(error).lower() for word in ("in progress", "child process", "can't execute"))

    async def _rewrite_log(self) -> bool:
        if not (await self._idle()).get("aof_enabled"):
            return True
        await self._redis.bgrewriteaof()
        return (await self._idle()).get("aof_last_bgrewrite_status") != "err"

    async def _save(self) -> bool:
        if not (await self._redis.config_get("save")).get("save"):
            return True
        await self._idle()
        await self._redis.bgsave(schedule=False)
        return (await self._idle()).get("rdb_last_bgsave_status") != "err"

    async def _idle(self) -> dict[str, Any]:
        """Wait out any rewrite. One that began before a deletion still holds the text."""
        while any(map((state := await self._redis.info("persistence")).get, _REWRITING)):
            await asyncio.sleep(0.05)
        return dict(state)


def _hash(run: str, table: Table) -> str:
    return f"rcrl:run:{run}:{table}"


async def _call(reply: Awaitable[Any] | Any) -> Any:
    try:
        return await reply
    except (RedisError, OSError) as error:
        # A pipeline's error quotes its command first; only the cause is wanted.
        cause = str(error).rpartition("caused error: ")[2][:200]
        raise ServiceError("store_unavailable", f"the Redis store failed: {cause}") from None
