"""Matrix products, with weights packed for oneDNN on a CPU that has it."""

import platform

import torch
from torch import Tensor, nn
from torch.nn import functional


def packable(device: torch.device, dtype: torch.dtype) -> bool:
    if (
        device.type != "cpu"
        or platform.machine() not in ("x86_64", "AMD64")
        or not torch.backends.mkldnn.is_available()
    ):
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype in (torch.float32, torch.int8)


class Linear:
    """oneDNN also applies what follows while a tile is in cache."""

    def __init__(self, layer: nn.Linear) -> None:
        weight, self._bias = layer.weight, None if layer.bias is None else layer.bias.clone()
        self._packed = packable(weight.device, weight.dtype)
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

    @staticmethod
    def _fused(x: Tensor, second: Tensor, *rest: object) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, second, *rest)
        return product


class Gated:
    def __init__(self, gate: nn.Linear, up: nn.Linear) -> None:
        self._gate, self._up = Linear(gate), Linear(up)

    def __call__(self, x: Tensor) -> Tensor:
        return self._up.times(x, self._gate.silu(x))
