"""Start a private service as a child process."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import httpx
from tenacity import RetryError, Retrying, retry_if_exception_type, wait_fixed

from .errors import Unavailable

_OURS = {"store", "host", "port", "token", "token_file", "exit_with_parent"}  # `local_service` decides these.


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


@cache
def service_settings() -> frozenset[str]:
    """The names that `local_service` takes. The service reads them from its environment, so it cannot see a typo."""
    ask = "from reward_service.settings import Settings; print(*Settings.model_fields)"
    answer = subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True, check=False)
    if answer.returncode:
        cause = answer.stderr.strip().rpartition("\n")[2]
        raise Unavailable(f"the service cannot run in this environment: {cause}", "exited")
    return frozenset(answer.stdout.split()) - _OURS


def _await_listening(process: subprocess.Popen[bytes], url: str) -> None:
    # No deadline: the first start downloads the judge.
    polling = Retrying(
        retry=retry_if_exception_type(httpx.HTTPError), wait=wait_fixed(0.1), stop=lambda _: process.poll() is not None
    )
    try:
        with httpx.Client(trust_env=False) as http:
            polling(lambda: http.get(f"{url}/healthz").raise_for_status())
    except RetryError:
        message = f"the service did not start (exit status {process.returncode}); see its message above"
        raise Unavailable(message, "exited") from None
