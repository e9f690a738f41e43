import signal
from contextlib import contextmanager

import pytest

from tests.processes import PYTHON, FakeEngineServer, RedisServer, Service

DURABLE = ("--appendonly", "yes", "--appendfsync", "always", "--save", "")


@contextmanager
def frozen(server):
    """The process stays connected and answers nothing, which holds groups in flight for as long as a test needs."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def on_engine(folder, *engines, **settings):
    return Service(folder, **{"engine": "openai", "engine_url": ",".join(each.url for each in engines)} | settings)


def instant_service(folder, **settings):
    service = Service(folder, **settings)
    service.command = [PYTHON, "-m", "tests.fakes.instant_service"]
    return service


@pytest.fixture(scope="package")
def shared_engine(tmp_path_factory):
    with FakeEngineServer(tmp_path_factory.mktemp("engine")) as started:
        yield started


@pytest.fixture
def engine(shared_engine):
    """A fake model server, put back as it was after each test."""
    usual = {name: value for name, value in shared_engine.control().items() if name not in ("requests", "in_flight")}
    yield shared_engine
    if shared_engine.process.poll() is not None:
        shared_engine.start()
    shared_engine.control(**usual)


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path, *DURABLE) as started:
        yield started


@pytest.fixture
def calm(service):
    """The session's service: the same judge, in processes that no test here disturbs."""
    return service
