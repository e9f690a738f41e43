"""The backend that replicas share: a Redis hash for each table of each run."""

import json
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, RedisError

from ..errors import ServiceError, StartupError
from .backend import FORMAT, RECORD, TABLES, Changes, Row, Table, require_format

_NAMES, _FORMAT, _MEASUREMENTS = "rcrl:runs", "rcrl:format", "rcrl:measurements"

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
    def __init__(self, url: str) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url,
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

    async def scrub(self) -> None:
        # Redis's own files hold the text until they are rewritten. A managed Redis may forbid asking for that.
        with suppress(RedisError):
            if (await self._redis.info("persistence")).get("aof_enabled"):
                await self._redis.bgrewriteaof()
            if (await self._redis.config_get("save")).get("save"):
                await self._redis.bgsave(schedule=True)

    async def measurement(self, key: str) -> str | None:
        value: str | None = await _call(self._redis.hget(_MEASUREMENTS, key))
        return value

    async def keep_measurement(self, key: str, value: str) -> str:
        await _call(self._redis.hsetnx(_MEASUREMENTS, key, value))
        return await self.measurement(key) or value

    async def ping(self) -> None:
        await _call(self._redis.ping())

    async def aclose(self) -> None:
        await self._redis.aclose()


def _hash(run: str, table: Table) -> str:
    return f"rcrl:run:{run}:{table}"


async def _call(reply: Awaitable[Any] | Any) -> Any:
    try:
        return await reply
    except (RedisError, OSError) as error:
        # A pipeline's error quotes its command first; only the cause is wanted.
        cause = str(error).rpartition("caused error: ")[2][:200]
        raise ServiceError("store_unavailable", f"the Redis store failed: {cause}") from None
