"""The steps between a layer's products, each as one pass over a row."""

from torch import Tensor

from reward_service.engines.local.simd.jit import Array, Cell, Kernel, Value, loop
from reward_service.engines.local.simd.vectors import LINE, WIDTH, floats, fma, sqrt, store, total, widened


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
