"""Matrix products, with weights packed for oneDNN on a CPU that has it."""

import platform
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def packable(weight: Tensor) -> bool:
    if (
        weight.device.type != "cpu"
        or platform.machine() not in ("x86_64", "AMD64")
        or not torch.backends.mkldnn.is_available()
    ):
        return False
    if weight.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return weight.dtype == torch.float32


def stacked(parts: Sequence[nn.Linear]) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of several linear layers on the same input, as one."""
    weight = torch.cat([part.weight for part in parts])
    return weight, None if parts[0].bias is None else torch.cat([part.bias for part in parts])


class Linear:
    """oneDNN also applies what follows while a tile is in cache."""

    def __init__(self, *parts: nn.Linear) -> None:
        weight, self._bias = stacked(parts)
        self._packed = packable(weight)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 512) if self._packed else weight

    def __call__(self, x: Tensor) -> Tensor:
        if self._packed:
            return self._fused(x, self._weight, self._bias, "none", [], "")
        return functional.linear(x, self._weight, self._bias)

    def silu(self, x: Tensor) -> Tensor:
        if self._packed:
            return self._fused(x, self._weight, self._bias, "swish", [], "")
        return functional.silu(self(x), inplace=True)

    def times(self, x: Tensor, factor: Tensor) -> Tensor:
        return self._fused(x, factor, self._weight, self._bias, "mul") if self._packed else self(x).mul_(factor)

    def plus(self, x: Tensor, residual: Tensor) -> Tensor:
        return self._fused(x, residual, self._weight, self._bias, "add") if self._packed else self(x).add_(residual)

    @staticmethod
    def _fused(x: Tensor, second: Tensor, *rest: object) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, second, *rest)
        return product


class Gated:
    def __init__(self, gate: nn.Linear, up: nn.Linear) -> None:
        self._gate, self._up = Linear(gate), Linear(up)

    def __call__(self, x: Tensor) -> Tensor:
        return self._up.times(x, self._gate.silu(x))
