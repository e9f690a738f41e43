"""The steps between a layer's products, each as one pass over a row."""

from torch import Tensor

from reward_service.engines.local.simd.jit import Array, Cell, Kernel, Value, loop
from reward_service.engines.local.simd.vectors import HALVES, LINE, WIDTH, floats, fma, sqrt, store, total, widened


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


def rotate_and_keep(qkv: Tensor, cos: Tensor, sin: Tensor, slots: Tensor, pool: Tensor) -> None:
    rows, heads, size = qkv.shape
    _, kv_heads, capacity, _ = pool.shape
    kernel = Kernel.of(_rotate_and_keep, heads, kv_heads, size)
    kernel(qkv, cos.contiguous(), sin.contiguous(), slots, pool, rows, capacity)


def _rotate_and_keep(
    qkv: Array,
    cos: Array,
    sin: Array,
    slots: Array,
    pool: Array,
    rows: Value,
    capacity: Value,
    heads: int,
    kv_heads: int,
    size: int,
) -> None:
    for row in loop(0, rows):
        for head in loop(0, heads - kv_heads):
            x, angles = qkv + (row * heads + head) * size, row * size
            turned = [
                widened(x, j) * widened(cos + angles, j) + widened(x, (j + size // 2) % size) * widened(sin + angles, j)
                for j in range(0, size, WIDTH)
            ]
            store(x, turned)
        for head in loop(0, 2 * kv_heads):
            x = qkv + (row * heads + head + (heads - 2 * kv_heads)) * size
            for j in range(0, size, LINE):
                (pool + (head * capacity + slots[row]) * size)[j] = x.load(j, HALVES)
