"""Linear layers that apply the residual or the gate while the product is still in registers."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from reward_service.engines.local.linear import stacked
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

Finish = Callable[[list[Value], Array], list[Value]]


def _plain(products: list[Value], _: Array) -> list[Value]:
    return products


def _plus(products: list[Value], residual: Array) -> list[Value]:
    return [product + widened(residual, j * WIDTH) for j, product in enumerate(products)]


def _gated(products: list[Value], _: Array) -> list[Value]:
    gates, ups = products[: VECTORS // 2], products[VECTORS // 2 :]
    return [gate * up / (exp2(gate * -math.log2(math.e)) + 1.0) for gate, up in zip(gates, ups, strict=True)]


def _product(
    x: Array,
    weight: Array,
    bias: Array,
    other: Array,
    out: Array,
    rows: Value,
    inner: int,
    columns: int,
    finish: Finish,
) -> None:
    """x: [rows, inner]; weight: [columns / COLUMNS, inner / 2, COLUMNS, 2]; other, out: [rows, columns or half]."""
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
                if finish is _plus:
                    prefetch(other + place + line)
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
                store(out + place, finish([cell.value for cell in cells], other + place))

    for top in loop(0, rows, BAND):
        for column in loop(0, columns, COLUMNS):
            for start in loop(0, inner, depth):
                ahead = Cell(integer(depth * COLUMNS))
                for first in loop(top, (top + BAND).at_most(rows), ROWS):
                    strip(top, first, column, start, ahead)


class _Product:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._columns, self._inner = weight.shape
        self._weight = weight.view(-1, COLUMNS, self._inner // 2, 2).transpose(1, 2).contiguous()
        self._bias = weight.new_zeros(self._columns) if bias is None else bias

    def _apply(self, finish: Finish, x: Tensor, width: int, other: Tensor | None = None) -> Tensor:
        out = x.new_empty(len(x), width)
        kernel = Kernel.of(_product, self._inner, self._columns, finish)
        kernel(x.contiguous(), self._weight, self._bias, out if other is None else other.contiguous(), out, len(x))
        return out


class Linear(_Product):
    def __init__(self, *parts: nn.Linear) -> None:
        super().__init__(*stacked(parts))

    def __call__(self, x: Tensor) -> Tensor:
        return self._apply(_plain, x, self._columns)

    def plus(self, x: Tensor, residual: Tensor) -> Tensor:
        return self._apply(_plus, x, self._columns, residual)


class Gated(_Product):
    def __init__(self, gate: nn.Linear, up: nn.Linear) -> None:
        # Each panel holds some columns of the gate and the same columns of `up`.
        order = torch.arange(2 * gate.out_features).view(2, -1, COLUMNS // 2).transpose(0, 1).flatten()
        weight, bias = stacked((gate, up))
        super().__init__(weight[order], None if bias is None else bias[order])

    def __call__(self, x: Tensor) -> Tensor:
        return self._apply(_gated, x, self._columns // 2)
