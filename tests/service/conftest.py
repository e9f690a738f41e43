import pytest
import redis

from tests.inprocess import running


@pytest.fixture
def empty_redis(redis_server):
    with redis.Redis.from_url(redis_server.url) as connection:
        connection.flushall()
    return redis_server.url


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    return request.getfixturevalue("empty_redis") if request.param == "redis" else str(tmp_path / "rcrl.db")


@pytest.fixture
async def stored(store):
    """The service on each store in turn."""
    async with running(store) as api:
        yield api
