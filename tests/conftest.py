import atexit
import os
import shutil
import tempfile

import pytest

from tests.processes import SMALL_MODEL, FakeEngineServer, RedisServer, Service

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for name in [name for name in os.environ if name.startswith("RCRL_") and not name.startswith("RCRL_TEST_")]:
    del os.environ[name]
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="rcrl-state-")  # where services keep their owner's token
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A real service on the fake engine. Tests share it, so each uses run names of its own."""
    folder = tmp_path_factory.mktemp("service")
    with (
        FakeEngineServer(folder) as engine,
        Service(folder, engine="openai", engine_url=engine.url, token="test-token") as started,
    ):
        started.engine = engine
        yield started


@pytest.fixture(scope="session")
def real_service(tmp_path_factory):
    """A real service on a real model, which is too small to judge well."""
    with Service(tmp_path_factory.mktemp("real"), model=SMALL_MODEL, dtype="float32", token="test-token") as started:
        yield started


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as started:
        yield started


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def api(tmp_path):
    """The service in the test's own process, on a fake judge."""
    from tests.inprocess import running  # The verl and OpenRLHF environments cannot import the service.

    async with running(tmp_path / "rcrl.db") as api:
        yield api
