"""The servers and judges under test, each started on first use, and the ways to time them."""

import asyncio
import os
import shlex
import tempfile
import time
from contextlib import AsyncExitStack
from ctypes.util import find_library
from pathlib import Path
from unittest.mock import patch

import httpx
import torch
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.judge.workload import Shape, Writer
from rcrl_client import AsyncClient
from reward_service.engines.local.hardware import pick_dtype
from reward_service.engines.vllm_process import VllmProcess
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import open_judge
from tests.processes import Service

WARM_UP = Shape(2, 60, 2)
FLOATS = pick_dtype("auto", torch.device("cpu"))  # the faster of bfloat16 and float32 on this CPU
# Float32 logits, which `rcrl serve` asks for, would cost vLLM time on a CPU.
TUNED = """--no-enforce-eager --hf-overrides '{"head_dtype": "model"}'"""


def add_vllm_options(parser):
    parser.add_argument("--vllm-python", default=os.environ.get("RCRL_TEST_VLLM_PYTHON", ".venvs/vllm/bin/python"))
    parser.add_argument("--vllm-args", default=TUNED, help="added to those of `rcrl serve --engine vllm`")


def vllm_environment(python):
    """The allocator and OpenMP that vLLM advises, where installed. Left alone, it would also leave one core idle."""
    libraries = [find_library("tcmalloc_minimal"), *Path(python).absolute().parent.parent.glob("lib/libiomp5.so")]
    advised = {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0", "LD_PRELOAD": ":".join(str(name) for name in libraries if name)}
    return {name: os.environ.get(name, value) for name, value in advised.items()}


class Rig(AsyncExitStack):
    """Both engines do the whole model's arithmetic, in the same float type."""

    dtype = str(FLOATS).removeprefix("torch.")

    def __init__(self, model, vllm_python, vllm_args):
        super().__init__()
        self.model = model
        self.fresh = Writer(model).group
        self._vllm_python, self.vllm_args = vllm_python, vllm_args
        self._vllm = None
        self._judges, self._services = {}, {}

    async def vllm(self):
        if not self._vllm:
            with patch.dict(os.environ, vllm_environment(self._vllm_python)):
                self._vllm = VllmProcess(
                    self._vllm_python, self.model, "cpu", self.dtype, None, shlex.split(self.vllm_args)
                )
            self.push_async_callback(self._vllm.aclose)
            await self._vllm.start()
        return self._vllm

    async def vllm_tokens(self):
        """How many prompt tokens vLLM has computed so far."""
        server = await self.vllm()
        async with httpx.AsyncClient(trust_env=False) as http:
            text = (await http.get(f"{server.url}/metrics")).raise_for_status().text
        counts = {s.name: s.value for family in text_string_to_metric_families(text) for s in family.samples}
        return int(counts["vllm:prompt_tokens_total"] - counts["vllm:prefix_cache_hits_total"])

    async def judge(self, engine):
        if engine not in self._judges:
            self._judges[engine] = await self.enter_async_context(
                open_judge(JudgeConfig(**await self._settings(engine)))
            )
            await self.compare(engine, self.fresh(WARM_UP), [(0, 1)])
        return self._judges[engine]

    async def case(self, engine, group):
        """The group, ready for a judge in this process, which can be asked for some views only."""
        judge = await self.judge(engine)
        return await judge.prepare(group.task, group.rollouts, group.criteria, paired=True, truncate=False)

    async def compare(self, engine, group, views):
        case = await self.case(engine, group)
        return await timed(case.compare(views, group.criteria))

    async def service(self, engine):
        if engine not in self._services:
            folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self._services[engine] = self.enter_context(Service(folder, **await self._settings(engine)))
            await self.score(engine, self.fresh(WARM_UP))
        return self._services[engine]

    async def score(self, engine, group, mode="pairwise"):
        """Through `rcrl serve` and the client. A group without criteria gets the default rubric's last stage."""
        criteria = [{"name": f"c{index}", "description": text} for index, text in enumerate(group.criteria)]
        async with AsyncClient((await self.service(engine)).url) as client:
            return await timed(
                client.score_group(group.task, group.rollouts, 9999, criteria=criteria or None, mode=mode)
            )

    async def _settings(self, engine):
        if engine == "local":
            return {"model": self.model, "device": "cpu", "dtype": self.dtype, "depth": "full"}
        server = await self.vllm()
        return {"engine": "vllm", "engine_url": server.url, "engine_key": server.key}


async def timed(work):
    await asyncio.sleep(1.2)  # vLLM's worker spins on a core for a second after its last step
    start = time.perf_counter()
    result = await work
    return time.perf_counter() - start, result
