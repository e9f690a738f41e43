"""Loads a model, chooses its forward pass, and advances jobs a batch at a time."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM

from reward_service.engines.base import EngineError, LabelLogprobs, Prompt
from reward_service.engines.local.decoder import fits_tree
from reward_service.engines.local.hardware import (
    bound_kernel_caches,
    is_out_of_memory,
    open_device,
    pick_dtype,
    reuse_freed_memory,
)
from reward_service.engines.local.job import Job
from reward_service.engines.local.plain import PlainForward
from reward_service.engines.local.tree import Sizes, TreeForward

log = logging.getLogger(__name__)


class LocalEngine:
    """Not thread-safe: `judge.batching` gives it a thread of its own."""

    def __init__(self, forward: TreeForward | PlainForward, vocabulary: int) -> None:
        self.forward = forward
        self._vocabulary = vocabulary

    @classmethod
    def load(cls, model: str, device: str, dtype: str, memory_gb: float | None) -> "LocalEngine":
        place = open_device(device)

        def read() -> Any:
            loaded, report = AutoModelForCausalLM.from_pretrained(
                model, dtype=pick_dtype(dtype, place), output_loading_info=True
            )
            if missing := sorted(report["missing_keys"]):
                raise ValueError(f"it has no weights for {missing[0]}, so it is not a whole causal language model.")
            return loaded.to(place)

        try:
            engine = cls.build(read, memory_gb)
        except EngineError:
            raise
        except Exception as error:
            raise EngineError(f"Cannot load the model {model!r} on {place}: {error}") from error
        reuse_freed_memory()
        return engine

    @classmethod
    @torch.no_grad()
    def build(cls, read: Callable[[], Any], memory_gb: float | None = None) -> "LocalEngine":
        """Take the tree only if it gives the model's own answers on this machine. The tree consumes a model."""
        bound_kernel_caches()
        model = read()
        plain = cls.plain(model)
        if not fits_tree(model.config):
            log.warning("This model takes the plain forward, which shares no work between verdicts and is slow.")
            return plain
        expected = plain._probe()
        sizes = Sizes.within(memory_gb, model, plain.context_length)
        try:
            forward = TreeForward(model, sizes)
            tree = cls(forward, plain._vocabulary)
            _check(tree._probe(), expected, model.dtype)
        except (EngineError, RuntimeError, AttributeError) as error:
            if is_out_of_memory(error):
                raise EngineError("The model and its working memory do not fit. Set a lower memory cap.") from error
            log.warning("The tree forward failed its check, so the slow plain forward is used: %s", error)
        else:
            forward.slots.forget()
            log.info("The tree forward runs on the %s kernels.", forward.operations.name)
            return tree
        forward = tree = plain = model = None  # type: ignore[assignment]  # frees them before the second copy loads
        return cls.plain(read())

    @classmethod
    def plain(cls, model: Any) -> "LocalEngine":
        config = model.config.get_text_config()
        context_length = getattr(config, "max_position_embeddings", None) or 2048
        return cls(PlainForward(model.eval(), context_length), config.vocab_size)

    @property
    def context_length(self) -> int:
        return self.forward.context_length

    def start(self, prompts: Sequence[Prompt], labels: Sequence[int]) -> Job:
        return Job(prompts, labels, self._vocabulary, self.context_length)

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
        """Log-probs from each kind of attention: a whole prompt, one after a kept prefix, and a tree."""
        random = np.random.default_rng(0)
        head, a, b, c, d = map(tuple, random.integers(self._vocabulary, size=(5, 5)).tolist())
        labels = random.permutation(self._vocabulary)[:256].tolist()
        calls = [[(head, a, c)], [(head, a, d)], [(head, b, c), (head, b, d)]]
        return np.concatenate([self.label_logprobs(prompts, labels).logprobs for prompts in calls])


def _check(actual: NDArray[np.float64], expected: NDArray[np.float64], dtype: torch.dtype) -> None:
    """Rounding moves log-probs by a small part of their spread; a wrong mask or position moves them by much of it."""
    error = ((actual - expected).std(axis=1) / expected.std(axis=1)).max()
    if error > (1e-3 if dtype == torch.float32 else 0.2):
        raise EngineError(f"its log-probs differ from the model's own by {error:.1%} of their spread.")
