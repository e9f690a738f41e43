"""Linear layers that apply the bias and the gate while the product is still in registers."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from reward_service.engines.local.simd.jit import Array, Cell, Kernel, Value, integer, loop, when
from reward_service.engines.local.simd.vectors import (
    FLOATS,
    LINE,
    WIDTH,
    exp2,
    multiply_add,
    prefetch,
    store,
    widened,
)

ROWS, VECTORS = 6, 4  # a tile fills 24 of the 32 registers
COLUMNS = VECTORS * WIDTH
STRIDE = 16  # of the inner dimension, in one turn of the innermost loop
DEPTH = 2048  # the most of it in a panel of weights, two of which must fit the second-level cache
BAND = 1026  # rows that pass by a panel before the next

Finish = Callable[[list[Value]], list[Value]]


def _plain(products: list[Value]) -> list[Value]:
    return products


def _gated(products: list[Value]) -> list[Value]:
    gates, ups = products[: VECTORS // 2], products[VECTORS // 2 :]
    return [gate * up / (exp2(gate * -math.log2(math.e)) + 1.0) for gate, up in zip(gates, ups, strict=True)]


def _product(
    x: Array,
    weight: Array,
    bias: Array,
    out: Array,
    rows: Value,
    inner: int,
    columns: int,
    finish: Finish,
) -> None:
    """x: [rows, inner]; weight: [columns / COLUMNS, inner / 2, COLUMNS, 2]; out: [rows, columns or half]."""
    depth = max(size for size in range(STRIDE, DEPTH + 1, STRIDE) if inner % size == 0)
    narrowing = 2 if finish is _gated else 1
    unfinished = Array.local(FLOATS, BAND * VECTORS)

    def strip(top: Value, first: Value, column: Value, start: Value, ahead: Cell) -> None:
        # A strip that runs past the end repeats the last row.
        members = [(first + i).at_most(rows - 1) for i in range(ROWS)]
        places = [(row * columns + column) // narrowing for row in members]
        tile = [[Cell(widened(bias + column, j * WIDTH)) for j in range(VECTORS)] for _ in members]
        sums, kept = [cell for cells in tile for cell in cells], unfinished + (first - top) * VECTORS
        with when(start > 0):
            for index, cell in enumerate(sums):
                cell.value = kept[index]
        for place in places:
            for line in range(0, COLUMNS // narrowing, LINE):
                prefetch(out + place + line)
        panel = weight + (column * inner + start * COLUMNS)
        left = [x + (row * inner + start) for row in members]
        for k in loop(0, depth, STRIDE):
            # The next panel comes from main memory, a line at a time, while this one is in use.
            prefetch(panel + ahead.value.at_most(2 * depth * COLUMNS))
            ahead.value += LINE
            for step in range(0, STRIDE, 2):
                multiply_add(tile, [row + k + step for row in left], panel + k * COLUMNS + step * COLUMNS)
        with when(start < inner - depth):
            for index, cell in enumerate(sums):
                kept[index] = cell.value
        with when(start >= inner - depth):
            for place, cells in zip(places, tile, strict=True):
                store(out + place, finish([cell.value for cell in cells]))

    for top in loop(0, rows, BAND):
        for column in loop(0, columns, COLUMNS):
            for start in loop(0, inner, depth):
                ahead = Cell(integer(depth * COLUMNS))
                for first in loop(top, (top + BAND).at_most(rows), ROWS):
                    strip(top, first, column, start, ahead)


def fits(layer: nn.Linear) -> bool:
    return layer.in_features % STRIDE == 0 and layer.out_features % COLUMNS == 0


class _Product:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._columns, self._inner = weight.shape
        self._weight = weight.view(-1, COLUMNS, self._inner // 2, 2).transpose(1, 2).contiguous()
        self._bias = weight.new_zeros(self._columns) if bias is None else bias.clone()

    def _apply(self, finish: Finish, x: Tensor, width: int) -> Tensor:
        out = x.new_empty(len(x), width)
        kernel = Kernel.of(_product, self._inner, self._columns, finish)
        kernel(x.contiguous(), self._weight, self._bias, out, len(x))
        return out


class Linear(_Product):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.weight, layer.bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._apply(_plain, x, self._columns)


class Gated(_Product):
    def __init__(self, gate: nn.Linear, up: nn.Linear) -> None:
        # Each panel holds some columns of the gate and the same columns of `up`.
        order = torch.arange(2 * gate.out_features).view(2, -1, COLUMNS // 2).transpose(0, 1).flatten()
        bias = None if gate.bias is None else torch.cat([gate.bias, up.bias])[order]
        super().__init__(torch.cat([gate.weight, up.weight])[order], bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._apply(_gated, x, self._columns // 2)
