"""Real servers on loopback, which a test can kill and start again."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from rcrl_client import Client
from rcrl_client.launch import free_port

ROOT = Path(__file__).parent.parent
# The verl and OpenRLHF tests run in environments of their own, which cannot start a service.
PYTHON = os.environ.get("RCRL_TEST_PYTHON", sys.executable)
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def clean_environment(**added):
    return {name: value for name, value in os.environ.items() if not name.startswith("RCRL_")} | added


class Server:
    def __init__(self, command, port, log, environment=None):
        self.command, self.port, self.log = [str(part) for part in command], port, Path(log)
        self.environment = clean_environment(**environment or {})
        self.url = f"http://127.0.0.1:{port}"
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, cwd=ROOT, env=self.environment, stdout=log, stderr=log)
        wait_until(self._listening, 600)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False


class FakeEngineServer(Server):
    def __init__(self, folder):
        port = free_port()
        super().__init__([PYTHON, "-m", "tests.fakes.engine_server", "--port", port], port, folder / f"{port}.log")

    def control(self, **fields):
        return httpx.post(f"{self.url}/control", json=fields).raise_for_status().json()

    def paid(self):
        return httpx.get(f"{self.url}/bill").raise_for_status().json()["paid"]


class RedisServer(Server):
    def __init__(self, folder, *options):
        port, program = free_port(), shutil.which("redis-server")
        assert program, "redis-server is not on the PATH; scripts/test installs it"
        options = options or ("--appendonly", "yes", "--save", "")
        command = [program, "--bind", "127.0.0.1", "--port", port, "--dir", folder, *options]
        super().__init__(command, port, folder / f"{port}.log")
        self.url = f"redis://127.0.0.1:{port}/0"

    def _listening(self):
        import redis

        with suppress(redis.RedisError), redis.Redis.from_url(self.url) as connection:
            return super()._listening() and connection.ping()
        return False


class Service(Server):
    """`rcrl serve`, with `settings` as its variables."""

    def __init__(self, folder, **settings):
        port = free_port()
        settings = {"store": folder / "rcrl.db", "port": port, "skip_judge_check": True, "depth": "full"} | settings
        self.token = settings.get("token")
        variables = {f"RCRL_{name.upper()}": str(value) for name, value in settings.items()}
        super().__init__([PYTHON, "-m", "reward_service", "serve"], port, folder / f"{port}.log", variables)

    def client(self, **options):
        return Client(self.url, self.token, **options)
