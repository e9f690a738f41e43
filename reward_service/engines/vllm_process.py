"""Start a private vLLM server, restart it when it dies or hangs, and end it with us."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress

import httpx

from . import keeper
from .base import EngineError

_RESTART_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_CACHE_GB = {"cpu": 4.0, "cuda": 8.0}
_HAS_CUDA = """
import importlib.util
assert importlib.util.find_spec("vllm")
import torch
print("\\n", cuda_fault() or torch.cuda.is_available())
"""

logger = logging.getLogger(__name__)


async def pick_device(python: str, device: str, cuda_check: str) -> str:
    """vLLM may have a torch of its own, so ask its interpreter. `cuda_check` is source that defines `cuda_fault`."""
    kind, colon, index = device.partition(":")
    if device not in ("auto", "cpu", "cuda") and not (kind == "cuda" and colon and index.isdecimal()):
        raise EngineError(f"--device must be auto, cpu, cuda or cuda:N, not {device}.")
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(python, "-c", cuda_check + _HAS_CUDA, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise EngineError(f"cannot run {python} ({error.strerror}). Check --vllm-python.") from None
    output, _ = await process.communicate()
    if process.returncode:
        raise EngineError(
            f"{python} has no vLLM. In a clone of rcrl, run: pip install '.[vllm]'. "
            "Or give --vllm-python an interpreter that has it, or --engine-url a running server."
        )
    answer = output.decode().splitlines()[-1].strip()
    if answer not in ("True", "False") and device != "cpu":
        raise EngineError(answer)
    has_cuda = answer == "True"
    if kind == "cuda" and not has_cuda:
        raise EngineError(f"{python} sees no GPU. Pass --device cpu.")
    return ("cuda" if has_cuda else "cpu") if device == "auto" else device


class VllmProcess:
    def __init__(
        self, python: str, model: str, device: str, dtype: str, memory_gb: float | None, extra: Sequence[str]
    ) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.key = secrets.token_urlsafe()
        kind = device.partition(":")[0]
        cache_bytes = int((memory_gb or _CACHE_GB[kind]) * 2**30)
        self._command = [
            *(python, "-m", "vllm.entrypoints.launchers.api_server.entry", "--model", model, "--dtype", dtype),
            *("--kv-cache-memory-bytes", str(cache_bytes), "--max-model-len", "auto"),
            *("--enable-prefix-caching", "--disable-uvicorn-access-log"),
            *("--hf-overrides", '{"head_dtype": "float32"}'),  # bfloat16 would round log-odds to eighths
            # On a CPU, compiling takes minutes and a verdict recomputes up to a whole block, by default of 128 tokens.
            # On a GPU, vLLM would refuse to start beside a trainer unless most of the card were free.
            *(("--enforce-eager", "--block-size", "32") if kind == "cpu" else ("--gpu-memory-utilization", "0.1")),
            *extra,
            *("--host", "127.0.0.1", "--port", str(port)),  # last, so that nothing overrides them
        ]
        self._environment = _environment(device) | {"VLLM_API_KEY": self.key}
        self._process: asyncio.subprocess.Process | None = None
        self._supervisor: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if not await self._launch():
            raise EngineError("vLLM exited while starting; its messages are above. Check --model and --vllm-args.")
        self._supervisor = asyncio.create_task(self._supervise())

    def restart(self) -> None:
        """Stop the server, which the supervisor then brings back."""
        if self._process and self._process.stdin:
            self._process.stdin.close()

    async def aclose(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
        self.restart()
        await self._ended()

    async def _supervise(self) -> None:
        pause = _RESTART_PAUSE
        while True:
            await self._ended()
            logger.warning("vLLM ended; restarting it in %g s", pause)
            await asyncio.sleep(pause)
            pause = _RESTART_PAUSE if await self._launch() else min(2 * pause, _LONGEST_PAUSE)

    async def _launch(self) -> bool:
        """Whether it came to serve. There is no deadline: the first start downloads the model."""
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", keeper.__file__, *self._command),
            stdin=asyncio.subprocess.PIPE,
            stdout=2,  # our stdout may be a stream of results
            env=self._environment,
            start_new_session=True,
        )
        async with httpx.AsyncClient(trust_env=False) as http:
            while self._process.returncode is None:
                with suppress(httpx.TransportError):
                    if (await http.get(f"{self.url}/health")).is_success:
                        return True
                await asyncio.sleep(0.25)
        return False

    async def _ended(self) -> None:
        if process := self._process:
            await process.wait()
            self._process = None
            with suppress(ProcessLookupError, PermissionError):  # in case the keeper itself was killed
                os.killpg(process.pid, signal.SIGKILL)


def _environment(device: str) -> dict[str, str]:
    # vLLM's workers talk over sockets of their own, which these keep on loopback.
    defaults = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    environment = defaults | {name: value for name, value in os.environ.items() if not name.startswith("RCRL_")}
    if index := device.partition(":")[2]:
        visible = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
        if visible[0] and int(index) >= len(visible):
            raise EngineError(f"CUDA_VISIBLE_DEVICES has no {device}. Check --device.")
        environment["CUDA_VISIBLE_DEVICES"] = visible[int(index)] if visible[0] else index
    return environment
