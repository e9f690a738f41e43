"""One model at any depth, in floats or int8, for measurements. A call that was made before is replayed."""

import asyncio
import gc
import logging
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rcrl_client.digest import digest
from reward_service.engines.base import EngineError, LabelLogprobs, Prompt

from .base import Build, Judge
from .config import JudgeConfig
from .shelf import Shelf, recall
from .token_judge import TokenJudge

if TYPE_CHECKING:
    from reward_service.engines.local import LocalEngine

log = logging.getLogger(__name__)


class Builds:
    """Loads the model only when a call has no kept answer, and holds one copy of it at a time."""

    def __init__(
        self, config: JudgeConfig, model: str, tokenizer: Any, revision: str, shelves: Sequence[Shelf]
    ) -> None:
        self.model, self.tokenizer, self.revision, self.shelves = model, tokenizer, revision, shelves
        self._config = config
        self._loaded: dict[bool, LocalEngine] = {}
        self._depth: int | None = None
        self._announced = False
        self.turn = asyncio.Lock()  # The model serves one call at a time.

    def announce(self) -> None:
        if not self._announced:
            log.warning(
                "Measuring how much arithmetic %s can leave out. That is done once, and on a CPU it can take many "
                "minutes. To skip it, give --depth and --dtype.",
                self.model,
            )
        self._announced = True

    def unload(self) -> None:
        self._loaded, self._depth = {}, None
        gc.collect()

    async def engine(self, depth: int | None, int8: bool) -> "LocalEngine":
        from reward_service.engines.local import LocalEngine

        if int8 not in self._loaded:
            self.unload()
            config = self._config
            dtype = "int8" if int8 else config.dtype.replace("int8", "auto")
            self._loaded[int8] = await asyncio.to_thread(
                LocalEngine.load, self.model, config.device, dtype, config.memory_gb
            )
        if depth != self._depth:
            self._depth = None  # where a depth that fails leaves it
            await asyncio.to_thread(self._loaded[int8].set_depth, depth)
            self._depth = depth
        return self._loaded[int8]

    async def limits(self) -> tuple[int | None, int]:
        """The number of layers, or None if the rollouts cannot stop below the top. And the length of the context."""

        async def find() -> tuple[int | None, int]:
            engine = await self.engine(None, False)
            try:
                await self.engine(1, False)
            except EngineError:
                return None, engine.context_length
            return engine.layers, engine.context_length

        layers, context = await recall(self.shelves, digest(self.revision, "limits"), find)
        return layers, context

    async def judge(self, depth: int | None, int8: bool) -> Judge:
        engine = _Replayed(self, Build(self.revision, depth, int8), (await self.limits())[1])
        judge = TokenJudge(self.model, "local", self.tokenizer, engine)
        judge.build = engine.build
        return judge


@dataclass(frozen=True)
class _Replayed:
    builds: Builds
    build: Build
    context_length: int

    async def label_logprobs(self, prompts: Sequence[Prompt], labels: Sequence[int]) -> LabelLogprobs:
        async def compute() -> Any:
            self.builds.announce()
            async with self.builds.turn:
                engine = await self.builds.engine(self.build.depth, self.build.int8)
                job = engine.start(prompts, labels)
                while not job.done:
                    await asyncio.to_thread(engine.step, [job])
            return job.result().logprobs.round(4).tolist()

        key = digest(astuple(self.build), prompts, labels)
        return LabelLogprobs(np.array(await recall(self.builds.shelves, key, compute)), None)

    async def healthy(self) -> bool:
        return True

    async def aclose(self) -> None:
        pass
