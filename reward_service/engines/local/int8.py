"""Linear layers in int8, by oneDNN. Weights have a scale for each output, and inputs one for each row."""

import math
from collections.abc import Callable
from functools import cache, reduce

import torch
from torch import Tensor, nn

# A CPU without VNNI adds two products in 16 bits, and silently clips the sum if a weight uses all 8.
LARGEST_WEIGHT, LARGEST_INPUT, INPUT_ZERO = 63, 127, 128
MIXED = 64  # channels
TINY = 1e-30  # stands for the largest number in a row of zeros
PART = 2**20  # numbers that are rounded at once, so that their floats stay in cache

Quantise = Callable[[Tensor], tuple[Tensor, Tensor]]


@cache
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    step = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    return reduce(torch.kron, [step] * (size.bit_length() - 1), torch.ones(1, 1)).to(dtype)


def _rounded(x: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Rows of integers that reach `largest`, and the scale of each.

    One outlier would set a row's scale and round the rest away, so neighbouring channels are mixed first. Weights and
    inputs get the same orthogonal mix, which leaves their product as it was.
    """
    size = math.gcd(x.shape[1], MIXED)
    integers, scales = torch.empty_like(x, dtype=torch.int8), torch.empty(len(x), 1)
    count = max(1, PART // x.shape[1])
    for rows, out, scale in zip(x.split(count), integers.split(count), scales.split(count), strict=True):
        mixed = (rows.reshape(-1, size) @ _hadamard(size, x.dtype)).view(rows.shape).float()
        scale[:] = torch.maximum(mixed.amax(1, keepdim=True), -mixed.amin(1, keepdim=True)).clamp_(min=TINY) / largest
        out[:] = mixed.div_(scale).round_()
    return integers, scales / math.sqrt(size)


def quantised(x: Tensor) -> tuple[Tensor, Tensor]:
    integers, scale = _rounded(x, LARGEST_INPUT)
    return integers.view(torch.uint8).add_(INPUT_ZERO), scale.to(x.dtype)


class Int8Linear:
    def __init__(self, layer: nn.Linear, quantise: Quantise = quantised) -> None:
        self._quantise = quantise
        parts = (_rounded(rows.float(), LARGEST_WEIGHT) for rows in layer.weight.split(128))
        weights, scales = zip(*parts, strict=True)
        self._weight = torch.ops.onednn.qlinear_prepack(torch.cat(weights), [512, layer.in_features])
        self._scales = torch.cat(scales).flatten()
        self._zeros = torch.zeros(layer.out_features, dtype=torch.int64)
        self._bias = None if layer.bias is None else layer.bias.clone()

    def __call__(self, x: Tensor) -> Tensor:
        return self.of(*self._quantise(x))

    def of(self, integers: Tensor, scale: Tensor) -> Tensor:
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            integers,
            1.0,
            INPUT_ZERO,
            self._weight,
            self._scales,
            self._zeros,
            None,
            1.0,
            0,
            scale.dtype,
            "none",
            [],
            "",
        )
        product.mul_(scale)
        return product if self._bias is None else product.add_(self._bias)


class Int8Gated:
    def __init__(self, gate: nn.Linear, up: nn.Linear, quantise: Quantise) -> None:
        self._gate, self._up = Int8Linear(gate), Int8Linear(up)
        self._quantise = quantise

    def __call__(self, x: Tensor) -> Tensor:
        inputs = self._quantise(x)
        return nn.functional.silu(self._gate.of(*inputs), inplace=True).mul_(self._up.of(*inputs))
