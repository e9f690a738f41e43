"""From the last hidden state to label log-probabilities."""

import torch
from torch import Tensor, nn


def with_exact_labels(logits: Tensor, hidden: Tensor, head: nn.Linear, labels: Tensor) -> Tensor:
    """Float32 logits, the labels' computed again: near 20, bfloat16 would round their difference to eighths."""
    bias = None if head.bias is None else head.bias[labels].float()
    exact = nn.functional.linear(hidden.float(), head.weight[labels].float(), bias)
    return logits.float().index_copy_(-1, labels, exact)


def normalised(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.log_softmax(logits.float(), -1)[..., labels]
