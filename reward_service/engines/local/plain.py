"""The model's own forward pass, one whole prompt at a time: for any architecture, and as the tree's reference."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from reward_service.engines.local.head import normalised, with_exact_labels
from reward_service.engines.local.job import Job


class PlainForward:
    name = "plain"

    def __init__(self, model: Any, context_length: int) -> None:
        self._model = model
        self.context_length = context_length
        accepted = inspect.signature(model.forward).parameters
        self._options = {key: value for key, value in (("logits_to_keep", 1), ("use_cache", False)) if key in accepted}

    def step(self, jobs: Sequence[Job], pulse: Callable[[], None]) -> None:
        pulse()
        job = jobs[0]
        tokens = torch.from_numpy(job.tokens(job.answered))
        logprobs = self._logprobs(tokens.to(self._model.device), torch.tensor(job.labels, device=self._model.device))
        job.spend(len(tokens))
        job.answer(logprobs.cpu().numpy())

    def has_room(self, jobs: Sequence[Job]) -> bool:
        return True

    def shrink(self) -> bool:
        return False

    def _logprobs(self, tokens: Tensor, labels: Tensor) -> Tensor:
        def refine(head: Any, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            # A hook, because some models cap or scale their logits after the head.
            exact = type(head) is torch.nn.Linear
            return with_exact_labels(logits[:, -1:], inputs[0][:, -1:], head, labels) if exact else logits

        with self._model.get_output_embeddings().register_forward_hook(refine):
            return normalised(self._model(input_ids=tokens[None], **self._options).logits[0, -1], labels)
