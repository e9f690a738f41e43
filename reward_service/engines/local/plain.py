"""The model's own forward pass, one whole prompt at a time: for any architecture, and as the others' reference."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from reward_service.engines.local.head import Head
from reward_service.engines.local.job import Job, Marking


class PlainForward:
    name = "plain"
    marking = Marking()

    def __init__(self, model: Any, context_length: int) -> None:
        self._head, self._device = Head(model), model.device
        self.context_length = context_length
        accepted = inspect.signature(model.forward).parameters
        self._options = {key: value for key, value in (("logits_to_keep", 1), ("use_cache", False)) if key in accepted}

    def step(self, jobs: Sequence[Job], pulse: Callable[[], None]) -> None:
        pulse()
        job = jobs[0]
        tokens, labels = (torch.tensor(ids, device=self._device) for ids in (job.tokens(job.answered), job.labels))
        logprobs = self._head.logprobs(labels, input_ids=tokens[None], **self._options)[0, -1].cpu().numpy()
        job.spend(len(tokens))
        job.answer(logprobs)

    def has_room(self, jobs: Sequence[Job]) -> bool:
        return True

    def shrink(self) -> bool:
        return False
