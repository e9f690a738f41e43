"""Start a private service as a child process."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from .errors import Unavailable


@dataclass(frozen=True)
class LocalService:
    url: str
    token: str = field(repr=False)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def local_service(store: str | Path, settings: Mapping[str, object] | None = None) -> Iterator[LocalService]:
    """Run `rcrl serve` on a free loopback port until the block ends, or until this process dies.

    `settings` are the service's, by name: `{"model": ..., "skip_judge_check": True}`. None leaves one at its default.
    """
    port, token = free_port(), secrets.token_urlsafe()
    chosen = {"log_level": "warning", **(settings or {})}
    chosen |= {"store": store, "host": "127.0.0.1", "port": port, "token": token, "exit_with_parent": True}
    environment = {f"RCRL_{name.upper()}": str(value) for name, value in chosen.items() if value is not None}
    service = LocalService(f"http://127.0.0.1:{port}", token)
    command = [sys.executable, "-m", "reward_service", "serve"]
    # The child watches its stdin, which closes however this process ends. Its output goes to our stderr.
    with subprocess.Popen(command, env=os.environ | environment, stdin=subprocess.PIPE, stdout=2) as process:
        try:
            _await_listening(process, service.url)
            yield service
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def _await_listening(process: subprocess.Popen[bytes], url: str) -> None:
    # No deadline: the first start downloads the judge.
    with httpx.Client(trust_env=False) as http:
        while process.poll() is None:
            with suppress(httpx.TransportError):
                if http.get(f"{url}/healthz").is_success:
                    return
            time.sleep(0.1)
    raise Unavailable(f"the service did not start (exit status {process.returncode}); see its message above", "exited")
