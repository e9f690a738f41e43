"""Loads a model, chooses its forward pass, and advances jobs a batch at a time."""

import gc
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM

from reward_service.engines.base import DeviceLost, EngineError, LabelLogprobs, Prompt
from reward_service.engines.local.checks import check_answers, probe_calls
from reward_service.engines.local.forking import ForkingForward
from reward_service.engines.local.hardware import (
    bound_kernel_caches,
    is_lost,
    is_out_of_memory,
    open_device,
    pick_dtype,
    reuse_freed_memory,
)
from reward_service.engines.local.job import Job
from reward_service.engines.local.layers import only_attends
from reward_service.engines.local.operations import choose
from reward_service.engines.local.plain import PlainForward
from reward_service.engines.local.rope import long_after
from reward_service.engines.local.sizes import CapTooSmall
from reward_service.engines.local.tree import TreeForward
from reward_service.engines.local.tuning import tune

log = logging.getLogger(__name__)


class LocalEngine:
    """Not thread-safe: `judge.batching` gives it a thread of its own."""

    def __init__(self, forward: TreeForward | ForkingForward | PlainForward, model: Any) -> None:
        self.forward = forward
        self._vocabulary, self._device = model.config.get_text_config().vocab_size, model.device

    @classmethod
    def load(cls, model: str, device: str, dtype: str, memory_gb: float | None) -> "LocalEngine":
        place = open_device(device)
        floats, int8 = pick_dtype(dtype, place), dtype == "int8"

        def read() -> Any:
            # Weights that are to become int8 are read as they are stored, which maps the file and copies nothing.
            loaded, report = AutoModelForCausalLM.from_pretrained(
                model, dtype="auto" if int8 else floats, device_map=place, output_loading_info=True
            )
            if missing := sorted(report["missing_keys"]):
                raise ValueError(f"it has no weights for {missing[0]}, so it is not a whole causal language model.")
            return loaded

        try:
            engine = cls.build(read, memory_gb, int8=int8)
        except EngineError:
            raise
        except Exception as error:
            raise EngineError(f"Cannot load the model {model!r} on {place}: {error}") from error
        reuse_freed_memory()
        return engine

    @classmethod
    @torch.no_grad()
    def build(cls, read: Callable[[], Any], memory_gb: float | None = None, *, int8: bool = False) -> "LocalEngine":
        """Take the fastest forward that gives the model's own answers on this machine. The tree alters its model."""
        bound_kernel_caches()

        def prepared() -> Any:
            model = read().eval()
            if int8:
                floats = pick_dtype("int8", model.device)
                tune(model, choose(model.device, floats).in_int8(), floats)
            return model

        model = prepared()
        expected = cls.plain(model)._probe()
        # A quantised checkpoint's kernels may round to bfloat16, whatever type they are given.
        exact = model.dtype == torch.float32 and not (int8 or getattr(model, "is_quantized", False))

        def checked(make: Callable[[], TreeForward | ForkingForward], name: str) -> LocalEngine | None:
            try:
                engine = cls(make(), model)
                check_answers(engine._probe(), expected, exact)
            except CapTooSmall:
                raise
            except Exception as error:  # from the model's own code, which may raise anything
                if is_out_of_memory(error):
                    raise EngineError("The model and its working memory do not fit. Set a lower memory cap.") from error
                log.warning("The %s forward failed its check, so a slower one is used: %s", name, error)
                return None
            return engine

        def tree() -> TreeForward:
            operations = choose(model.device, model.dtype)
            if not int8:
                tune(model, operations, model.dtype)
            return TreeForward(model, operations.in_int8() if int8 else operations, memory_gb, _context_length(model))

        if not only_attends(model):
            log.warning("This model has layers that the tree cannot run, so it is slower, and runs at full depth.")
        elif (engine := checked(tree, "tree")) and isinstance(engine.forward, TreeForward):
            engine.forward.slots.forget()
            log.info("The tree forward runs on the %s kernels.", engine.forward.operations.name)
            return engine
        else:
            model = None
            gc.collect()  # before the second copy loads
            model = prepared()
        # Under LongRoPE a prefix has no state of its own.
        if long_after(model.config.get_text_config()) == math.inf and (
            engine := checked(lambda: ForkingForward(model, _context_length(model)), "forking")
        ):
            return engine
        log.warning("This model takes the plain forward, which shares no work between verdicts and is slow.")
        return cls.plain(model)

    @classmethod
    def plain(cls, model: Any) -> "LocalEngine":
        return cls(PlainForward(model.eval(), _context_length(model)), model)

    @property
    def context_length(self) -> int:
        return self.forward.context_length

    @property
    def layers(self) -> int | None:
        """None if the rollouts cannot stop below the top."""
        return self.forward.layers if isinstance(self.forward, TreeForward) else None

    def set_depth(self, depth: int | None) -> None:
        """Let only this many layers read the rollouts of later jobs, or all. No job may be under way."""
        tree = self.forward
        if not isinstance(tree, TreeForward):
            if depth:
                raise EngineError(f"This model takes the {tree.name} forward, which has only --depth full.")
            return
        if depth and depth > tree.layers:
            raise EngineError(f"--depth {depth} is more than the model's {tree.layers} layers.")
        tree.set_depth(depth or tree.layers)
        try:
            if depth:
                self.label_logprobs([((0,), (0,) * 7, (tail,)) for tail in range(4)], [0])
        except (RuntimeError, IndexError, ValueError) as error:
            tree.set_depth(tree.layers)
            raise EngineError("This model's upper layers need every token, so it has only --depth full.") from error

    def start(self, prompts: Sequence[Prompt], labels: Sequence[int]) -> Job:
        return Job(prompts, labels, self._vocabulary, self.context_length, self.forward.marking)

    def has_room(self, jobs: Sequence[Job]) -> bool:
        """Whether these jobs can all be under way at once. One always can."""
        return self.forward.has_room(jobs)

    @torch.inference_mode()
    def step(self, jobs: Sequence[Job], pulse: Callable[[], None] = lambda: None) -> None:
        """Run one batch, filled from unfinished `jobs` in order. If it raises, no job has moved.

        `pulse` is called as the work advances, and may raise to abandon the batch.
        """
        while True:
            try:
                return self.forward.step(jobs, pulse)
            except Exception as error:
                if is_lost(self._device):
                    cause = str(error).partition("\n")[0]
                    raise DeviceLost(f"The judge's GPU is lost until the process restarts: {cause}") from error
                if not is_out_of_memory(error):
                    raise
            # Out here the traceback is gone, and with it the failed batch's tensors.
            if not self.forward.shrink():
                raise EngineError("The judge ran out of memory, even in its smallest batch.")
            log.warning("The judge ran out of memory, and tries a smaller batch.")

    def label_logprobs(self, prompts: Sequence[Prompt], labels: Sequence[int]) -> LabelLogprobs:
        job = self.start(prompts, labels)
        while not job.done:
            self.step([job])
        return job.result()

    def _probe(self) -> NDArray[np.float64]:
        calls, labels = probe_calls(self._vocabulary)
        return np.concatenate([self.label_logprobs(prompts, labels).logprobs for prompts in calls])


def _context_length(model: Any) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2048
