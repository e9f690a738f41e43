import threading
from contextlib import ExitStack, asynccontextmanager, contextmanager
from socket import create_server

import pytest
import uvicorn

from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import open_judge
from tests.fakes.engine_server import TOKENIZER, FakeEngine
from tests.inprocess import running


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(TOKENIZER)


@contextmanager
def serving(app):
    with create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()

        def stop():
            server.should_exit = True
            thread.join()

        app.url, app.stop = f"http://127.0.0.1:{listener.getsockname()[1]}", stop
        try:
            yield app
        finally:
            stop()


@pytest.fixture
def start_fake(monkeypatch):
    """Starts fake model servers on real sockets. Each has a `url` and a `stop()`."""
    monkeypatch.setattr("reward_service.engines.server._BACKOFF", (0, 0, 0))
    with ExitStack() as stack:
        yield lambda **control: stack.enter_context(serving(FakeEngine(**control)))


@pytest.fixture
def serve(tmp_path, monkeypatch, request):
    """Runs the whole service on a fake model server, whose counts then start from 0."""

    @asynccontextmanager
    async def serve(fake, engine="openai", **config):
        if engine == "vllm":
            tokenizer = request.getfixturevalue("tokenizer")
            monkeypatch.setattr("reward_service.judge.loading._load_tokenizer", lambda *_: tokenizer)
        config = JudgeConfig(engine=engine, engine_url=fake.url, **{"engine_concurrency": 8} | config)
        async with open_judge(config) as judge, running(tmp_path / "db", judge) as api:
            await api.put_run("default", verdicts="hard")
            fake.paid = fake.requests = 0
            yield api

    return serve
