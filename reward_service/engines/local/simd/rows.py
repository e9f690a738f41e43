"""The steps between a layer's products, each as one pass over a row."""

import torch
from torch import Tensor

from reward_service.engines.local.int8 import INPUT_ZERO, LARGEST_INPUT, MIXED, TINY
from reward_service.engines.local.simd.jit import F32, Array, Cell, Kernel, Value, loop
from reward_service.engines.local.simd.vectors import (
    FLOATS,
    LINE,
    WIDTH,
    as_bytes,
    floats,
    fma,
    maximum,
    shuffled,
    sqrt,
    store,
    swapped,
    total,
    widened,
)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    out = x.new_empty(x.shape)
    Kernel.of(_rms_norm, len(weight), epsilon)(x.contiguous(), weight, out, x.numel())
    return out


def _rms_norm(x: Array, weight: Array, out: Array, count: Value, width: int, epsilon: float) -> None:
    for row in loop(0, count, width):
        squares = Cell(floats(0))
        for column in loop(0, width, WIDTH):
            part = widened(x + row, column)
            squares.value = fma(part, part, squares.value)
        scale = floats(1) / sqrt(total(squares.value) / width + epsilon)
        for column in loop(0, width, LINE):
            parts = [widened(x + row + column, j) * scale * widened(weight + column, j) for j in (0, WIDTH)]
            store(out + row + column, parts)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    Kernel.of(_rotate, *x.shape[1:])(x.contiguous(), cos.contiguous(), sin.contiguous(), out, len(x))
    return out


def _rotate(x: Array, cos: Array, sin: Array, out: Array, rows: Value, heads: int, size: int) -> None:
    for row in loop(0, rows):
        for head in loop(0, heads):
            start, angles, turned = (row * heads + head) * size, row * size, []
            for j in range(0, size, WIDTH):
                own = widened(x + start, j) * widened(cos + angles, j)
                other = widened(x + start, (j + size // 2) % size) * widened(sin + angles, j)
                turned.append(own - other if j < size // 2 else own + other)
            store(out + start, turned)


def quantised(x: Tensor) -> tuple[Tensor, Tensor]:
    integers, scales = torch.empty(x.shape, dtype=torch.uint8), torch.empty(len(x), 1, dtype=torch.float32)
    Kernel.of(_quantised, x.shape[1])(x.contiguous(), integers, scales, len(x))
    return integers, scales.to(x.dtype)


def _quantised(x: Array, integers: Array, scales: Array, rows: Value, width: int) -> None:
    mixed = Array.local(F32, width)
    for row in loop(0, rows):
        largest, fault = Cell(floats(TINY)), Cell(floats(0))
        for column in loop(0, width, MIXED):
            parts = _hadamard([widened(x + row * width + column, j) for j in range(0, MIXED, WIDTH)])
            for j, part in enumerate(parts):
                mixed[column + j * WIDTH] = part
                largest.value = maximum(largest.value, maximum(part, part * -1))
            fault.value += parts[0] * 0  # keeps a NaN, which `maximum` would drop
        scale = total(largest.value, maximum) / LARGEST_INPUT + total(fault.value)
        scales[row] = shuffled(scale / MIXED**0.5, scale, [0])
        factor = floats(1) / scale
        for column in loop(0, width, WIDTH):
            integers[row * width + column] = as_bytes(mixed.load(column, FLOATS) * factor + (INPUT_ZERO + 0.5))


def _hadamard(parts: list[Value]) -> list[Value]:
    """Sums and differences of channels 1, 2, 4 and so on apart: within each vector, and then between them."""
    for distance in (1, 2, 4, 8):
        signs = Value(FLOATS([-1.0 if i & distance else 1.0 for i in range(WIDTH)]))
        parts = [fma(part, signs, swapped(part, distance)) for part in parts]
    a, b, c, d = parts
    a, b, c, d = a + b, a - b, c + d, c - d
    return [a + c, b + d, a - c, b - d]
