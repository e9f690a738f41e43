"""Puts our kernels in place of those parts of a model that compute the same. It knows parts by what they compute."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from reward_service.engines.local.hardware import page_out
from reward_service.engines.local.operations import Operations, Product, rms_norm

_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


class Tuned(nn.Module):
    """Applies its steps in turn to the rows of its input."""

    def __init__(self, *steps: Product) -> None:
        super().__init__()
        self._steps = steps

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        for step in self._steps:
            rows = step(rows)
        return rows.view(*x.shape[:-1], rows.shape[-1])


def tune(model: Any, operations: Operations, dtype: torch.dtype) -> None:
    """Replaces the parts one by one, so that the weights are never held twice. What remains is cast to `dtype`."""
    head, stored = model.get_output_embeddings(), model.dtype

    def visit(parent: nn.Module) -> None:
        for name in list(parent._modules):
            if (part := parent._modules[name]) is None or part is head:
                continue
            if steps := _steps(part, operations, dtype):
                setattr(parent, name, Tuned(*steps))
                for weight in part.parameters():
                    page_out(weight)
            else:
                visit(part)

    visit(model)
    if model.device.type == "cpu":
        for weight in model.parameters():
            # While any weight points into the mapped checkpoint, all of the file counts as our memory.
            if type(weight) is nn.Parameter and weight.dtype == stored:
                weight.data = weight.to(dtype, copy=True)


def _steps(part: Any, operations: Operations, dtype: torch.dtype) -> list[Product]:
    if _is_linear(part):
        return [operations.linear(part)]
    if len(inspect.signature(part.forward).parameters) != 1:
        return []
    if _is_gated(part):
        return [operations.gated(part.gate_proj, part.up_proj), operations.linear(part.down_proj)]
    if epsilon := _rms_epsilon(part):
        weight = part.weight.to(dtype, copy=True)
        return [lambda x: operations.rms_norm(x.to(dtype), weight, epsilon)]
    return []


def _is_linear(part: Any) -> bool:
    """A quantised checkpoint has layers or weights of its own kinds, which keep their own kernels."""
    return type(part) is nn.Linear and type(part.weight) is nn.Parameter and part.weight.dtype.itemsize > 1


def _is_gated(part: Any) -> bool:
    """Whether it is down(silu(gate(x)) * up(x)), with no cap or factor. Simple functions stand in for the three."""
    if not all(_is_linear(getattr(part, name, None)) for name in _PROJECTIONS):
        return False
    if any(not name.startswith(_PROJECTIONS) for name, _ in part.named_parameters()):
        return False
    gate, up, down = stand_ins = nn.Identity(), nn.LeakyReLU(0.5), nn.LeakyReLU(0.25)
    outline = copy.copy(part)
    outline._modules = part._modules | dict(zip(_PROJECTIONS, stand_ins, strict=True))
    x = torch.linspace(-9, 9, 64).sinh()[None, None]
    return computes(outline.forward, (x,), down(nn.functional.silu(gate(x)) * up(x)))


def _rms_epsilon(part: Any) -> float | None:
    """That of an RMS norm of the common form."""
    epsilon, weight = getattr(part, "variance_epsilon", None), getattr(part, "weight", None)
    if not epsilon or weight is None or weight.ndim != 1 or weight.is_meta:
        return None
    ramp = torch.linspace(-1, 2, len(weight), device=weight.device)
    x = torch.stack([ramp, ramp * epsilon**0.5])[None]
    return epsilon if computes(part.forward, (x,), rms_norm(x, weight.float(), epsilon)) else None


def computes(function: Callable[..., Any], inputs: tuple[Tensor, ...], expected: Any) -> bool:
    try:
        torch.testing.assert_close(function(*inputs), expected, rtol=1e-5, atol=1e-5)
    except (AssertionError, RuntimeError, TypeError, AttributeError):
        return False
    return True
