"""From a model's last hidden states to label log-probabilities."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

_labels: ContextVar[Tensor | None] = ContextVar("labels", default=None)


class Head:
    """Gives float32 logits, the labels' computed again: near 20, bfloat16 would round their difference to eighths.

    That is done in a hook, because some models cap or scale their logits after the head.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        head = model.get_output_embeddings()
        if (
            type(head) is nn.Linear
            and type(head.weight) is nn.Parameter
            and _refine not in head._forward_hooks.values()
        ):
            head.register_forward_hook(_refine)

    def logprobs(self, labels: Tensor, **inputs: Any) -> Tensor:
        """Run the model: [prompts, positions kept, labels]."""
        before = _labels.set(labels)
        try:
            return torch.log_softmax(self._model(**inputs).logits, -1, torch.float32)[..., labels]
        finally:
            _labels.reset(before)


def _refine(head: nn.Linear, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    if (labels := _labels.get()) is None:
        return logits
    bias = None if head.bias is None else head.bias[labels].float()
    exact = nn.functional.linear(inputs[0].float(), head.weight[labels].float(), bias)
    return logits.float().index_copy_(-1, labels, exact)
