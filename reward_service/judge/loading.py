"""Build the judge that a config describes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.util import find_spec
from typing import Any

from reward_service.engines.base import EngineError
from reward_service.errors import StartupError

from .base import Judge
from .config import JudgeConfig
from .token_judge import TokenJudge

CPU_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GPU_MODEL = "Qwen/Qwen3-4B"


@asynccontextmanager
async def open_judge(config: JudgeConfig) -> AsyncIterator[Judge]:
    async with AsyncExitStack() as stack:
        try:
            judge = await _open_local(config, stack)
        except EngineError as error:
            raise StartupError(f"The {config.engine} engine cannot start: {error}") from error
        yield judge


async def _open_local(config: JudgeConfig, stack: AsyncExitStack) -> Judge:
    _require("local", "torch", "transformers")
    from reward_service.engines.local import LocalEngine, pick_device

    from .batching import BatchedEngine

    try:
        device = str(pick_device(config.device))
        model = config.model or (GPU_MODEL if device.startswith("cuda") else CPU_MODEL)
        tokenizer = await asyncio.to_thread(_load_tokenizer, model, "--model")
        local = await asyncio.to_thread(LocalEngine.load, model, device, config.dtype, config.memory_gb)
    except (OSError, ValueError, RuntimeError) as error:
        raise EngineError(f"{error} Check --model, --device and --dtype.") from error
    engine = BatchedEngine(local, config.engine_timeout)
    stack.push_async_callback(engine.aclose)
    return TokenJudge(model, "local", tokenizer, engine)


def _load_tokenizer(name: str, option: str) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise StartupError(
            f"Cannot load the tokenizer of {name}: {cause} Give {option} a Hugging Face name or a model's folder."
        ) from error


def _require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise StartupError(
            f"This engine needs the `{extra}` extra ({missing[0]} is missing). "
            f"In a clone of rcrl, run: pip install '.[{extra}]'"
        )
