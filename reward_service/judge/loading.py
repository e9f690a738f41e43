"""Build the judge that a config describes."""

import asyncio
import inspect
import re
import shlex
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rcrl_client import cuda
from rcrl_client.extras import require_extra
from reward_service.engines import vllm_process
from reward_service.engines.base import EngineError
from reward_service.engines.fleet import Fleet
from reward_service.engines.server import Server
from reward_service.engines.vllm import VllmEngine
from reward_service.engines.weights import revision
from reward_service.errors import StartupError

from .base import Build, Judge
from .builds import Builds
from .calibration import measure_depth, passes
from .chat_judge import ChatJudge
from .config import JudgeConfig
from .shelf import FolderShelf, RecordedShelf, Shelf
from .token_judge import TokenJudge

CPU_MODEL = "HuggingFaceTB/SmolLM3-3B"
GPU_MODEL = "Qwen/Qwen3-4B"
_OTHER_FILES = re.compile(r"--(revision|download[-_]dir|load[-_]format)")


@dataclass(frozen=True)
class Host:
    """What the program around a judge offers it."""

    shelf: Shelf | None = None  # shared by its replicas
    on_lost: Callable[[], None] = lambda: None  # called when only a new process could judge again


@asynccontextmanager
async def open_judge(config: JudgeConfig, host: Host | None = None) -> AsyncIterator[Judge]:
    _reject_unused(config)
    opener = {"vllm": _open_vllm, "openai": _open_chat}.get(config.engine) or partial(_open_local, host=host or Host())
    async with AsyncExitStack() as stack:
        try:
            judge = await opener(config, stack)
        except EngineError as error:
            raise StartupError(f"The {config.engine} engine cannot start: {error}") from error
        yield judge


def _reject_unused(config: JudgeConfig) -> None:
    """Going on would judge with something other than what was asked for."""
    if config.engine == "local" and config.engine_url:
        raise StartupError("--engine-url needs --engine vllm or --engine openai.")
    if config.engine == "openai" and not config.engine_url:
        raise StartupError("--engine openai needs --engine-url, the address of a chat server.")
    if config.engine != "local" and (config.dtype == "int8" or isinstance(config.depth, int)):
        raise StartupError("--dtype int8 and --depth N need --engine local.")
    if config.engine != "openai" and config.reason_first:
        raise StartupError("--reason-first needs --engine openai: the other engines generate no text.")


async def _open_local(config: JudgeConfig, stack: AsyncExitStack, host: Host) -> Judge:
    require_extra("local", "This engine", StartupError)
    from reward_service.engines.local.hardware import open_device, pick_dtype, wants_int8

    from .batching import BatchedEngine

    if config.device != "cpu" and (fault := cuda.cuda_fault()):
        raise EngineError(fault)
    device = open_device(config.device)
    pick_dtype(config.dtype, device)  # refuses before the download
    builds = await open_builds(config, config.model or _default_model(device.type), host.shelf)
    depth = await measure_depth(builds) if config.depth == "auto" else None if config.depth == "full" else config.depth
    int8 = config.dtype == "int8" or (
        config.dtype == "auto" and wants_int8(device) and await passes(builds, depth, int8=True)
    )
    local = await builds.engine(depth, int8)
    engine = BatchedEngine(local, config.engine_timeout, host.on_lost)
    stack.push_async_callback(engine.aclose)
    judge = TokenJudge(builds.model, "local", builds.tokenizer, engine)
    judge.build = Build(builds.revision, None if depth == local.layers else depth, int8)
    return judge


async def open_builds(config: JudgeConfig, model: str, shelf: Shelf | None = None) -> Builds:
    tokenizer = await asyncio.to_thread(_load_tokenizer, config.tokenizer or model, "--model")
    return Builds(config, model, tokenizer, await asyncio.to_thread(revision, model), shelves_for(config, shelf))


def shelves_for(config: JudgeConfig, shared: Shelf | None) -> list[Shelf]:
    """Only the local engine always knows its weights, so only its measurements hold for other services."""
    lasting: list[Shelf] = [RecordedShelf(), FolderShelf()] if config.engine == "local" else []
    return [shared, *lasting] if shared else lasting


async def _open_vllm(config: JudgeConfig, stack: AsyncExitStack) -> Judge:
    require_extra("vllm", "This engine", StartupError)
    fleet = await (_connect(config, stack, must_list=True) if config.engine_url else _start_vllm(config, stack))
    engine = VllmEngine(fleet)
    name, weights = fleet.served.name, fleet.served.root or fleet.served.name
    tokenizer = await asyncio.to_thread(_load_tokenizer, config.tokenizer or weights, "--tokenizer")
    judge = TokenJudge(name, "vllm", tokenizer, engine, weights)
    # Only a server that we started, and did not point elsewhere, is known to have read the files that are here.
    if not config.engine_url and not _OTHER_FILES.search(config.vllm_args):
        with suppress(EngineError):  # vLLM also reads formats that transformers does not
            judge.build = Build(await asyncio.to_thread(revision, weights))
    return judge


async def _open_chat(config: JudgeConfig, stack: AsyncExitStack) -> Judge:
    fleet = await _connect(config, stack, must_list=False)
    return await ChatJudge.connect(fleet, config.reason_tokens, reasoning=config.reason_first)


async def _connect(config: JudgeConfig, stack: AsyncExitStack, *, must_list: bool) -> Fleet:
    key = config.engine_key.get_secret_value() if config.engine_key else None
    servers = [_server(url, key, config, stack) for url in config.engine_urls]
    return await Fleet.connect(servers, config.model, must_list=must_list)


async def _start_vllm(config: JudgeConfig, stack: AsyncExitStack) -> Fleet:
    try:
        extra = shlex.split(config.vllm_args)
    except ValueError as error:
        raise StartupError(f"--vllm-args cannot be split into arguments: {error}.") from None
    python = config.vllm_python or sys.executable
    device = await vllm_process.pick_device(python, config.device, inspect.getsource(cuda))
    model = config.model or _default_model(device)
    process = vllm_process.VllmProcess(python, model, device, config.dtype, config.memory_gb, extra)
    stack.push_async_callback(process.aclose)
    await process.start()
    return await Fleet.connect([_server(process.url, process.key, config, stack)], None, on_hang=process.restart)


def _server(url: str, key: str | None, config: JudgeConfig, stack: AsyncExitStack) -> Server:
    server = Server(url, key, config.engine_timeout, config.engine_concurrency)
    stack.push_async_callback(server.aclose)
    return server


def _default_model(device: str) -> str:
    return GPU_MODEL if device.startswith("cuda") else CPU_MODEL


def _load_tokenizer(name: str, option: str) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise StartupError(
            f"Cannot load the tokenizer of {name}: {cause} Give {option} a Hugging Face name or a model's folder."
        ) from error
