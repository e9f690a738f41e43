"""Flash attention over a prefix tree, with a query in each lane.

Scores are held as [key, query], so the softmax needs no sum or maximum across lanes. A tile of queries visits only the
strips of keys that one of them sees.
"""

import math
from collections.abc import Sequence

import torch
from llvmlite import ir
from torch import Tensor

from reward_service.engines.local.attention import Rule
from reward_service.engines.local.batch import Block
from reward_service.engines.local.simd.jit import BF16, I32, Array, Cell, Kernel, Value, integer, loop, when
from reward_service.engines.local.simd.vectors import (
    FLOATS,
    HALVES,
    INTS,
    LINE,
    WIDTH,
    any_of,
    broadcast,
    exp2,
    floats,
    fma,
    interleaved,
    maximum,
    multiply_add,
    paired,
    transposed,
)

STRIP, VECTORS = 8, 3  # keys or channels by vectors of queries: 24 of the 32 registers
QUERIES = VECTORS * WIDTH
CHUNK = 12  # strips whose scores stay in the first-level cache between the two products
LOWEST = -1e30  # finite, so that a query with no key so far gets weights of 0, not NaN


class SimdAttention:
    def __init__(self, blocks: Sequence[Block], pool: Tensor, rule: Rule) -> None:
        self._scale = rule.scale
        self._blocks = [(block.rows, torch.from_numpy(block.visibility(STRIP)).int()) for block in blocks]
        most = max((seen.shape[1] for _, seen in self._blocks), default=0)
        self._gathered = pool.new_empty(2, most, pool.shape[-1])
        self._visited = torch.empty(most // STRIP, dtype=torch.int64)

    def __call__(self, queries: Tensor, pool: Tensor) -> Tensor:
        """[rows, kv heads, group, head size], in and out."""
        queries, out = queries.contiguous(), queries.new_empty(queries.shape)
        kernel = Kernel.of(_attend, *queries.shape[1:], self._scale)
        done = 0
        for rows, seen in self._blocks:
            sizes = rows, queries.stride(0), seen.shape[1], pool.shape[2]
            kernel(queries[done], out[done], pool, seen, self._gathered, self._visited, *sizes)
            done += rows
        return out


def _attend(
    queries: Array,
    out: Array,
    pool: Array,
    seen: Array,
    gathered: Array,
    visited: Array,
    rows: Value,
    stride: Value,
    count: Value,
    capacity: Value,
    kv_heads: int,
    group: int,
    size: int,
    scale: float,
) -> None:
    """One block. `seen` is its visibility [4, count]. The heads of a group share keys, so they share tiles too."""
    keys, values = gathered, gathered + count * size
    first, end = seen + count, seen + count * 2
    for head in loop(0, kv_heads):
        pools = pool + head * capacity * size, pool + (head + kv_heads) * capacity * size
        _gather(*pools, seen, count, keys, values, size)
        for start in loop(0, rows * group, QUERIES):
            tile = _Tile(start, rows, group, size, scale)
            tile.read(queries + head * (group * size), stride)
            strips = Cell(integer(0))
            for key in loop(0, count, STRIP):
                visited[strips.value] = key
                strips.value = (strips.value + 1).where(tile.sees_some(first + key, end + key), strips.value)
            for chunk in loop(0, strips.value, CHUNK):
                length = (strips.value - chunk).at_most(CHUNK)
                peaks = tile.score(keys, first, end, visited + chunk, length)
                tile.add(values, visited + chunk, length, tile.weigh(peaks, length))
            tile.write(out + head * (group * size), kv_heads * group * size)


def _gather(
    key_pool: Array, value_pool: Array, slots: Array, count: Value, keys: Array, values: Array, size: int
) -> None:
    """keys: [count, size]; values: [count / 2, size, 2], since the second product sums over pairs of keys."""
    for key in loop(0, count, 2):
        a, b = (slots[key + i].long() * size for i in (0, 1))
        for j in range(0, size, LINE):
            for i, slot in enumerate((a, b)):
                (keys + key * size)[i * size + j] = (key_pool + slot).load(j, HALVES)
            for i, half in enumerate(interleaved((value_pool + a).load(j, HALVES), (value_pool + b).load(j, HALVES))):
                (values + key * size)[2 * j + i * LINE] = half


class _Tile:
    """The running softmax of QUERIES queries. One that runs past the block's end repeats the last query."""

    def __init__(self, start: Value, rows: Value, group: int, size: int, scale: float) -> None:
        self._start, self._last, self._group, self._size = start, rows * group - 1, group, size
        self._scale = math.log2(math.e) * scale
        self._rows = Array.local(I32, QUERIES)
        for lane in loop(0, QUERIES):
            self._rows[lane] = (self._query(lane) // group).short()
        self._queries = Array.local(BF16, size * QUERIES)  # [size / 2, QUERIES, 2]
        self._scores = Array.local(FLOATS, CHUNK * STRIP * VECTORS)
        self._weights = Array.local(BF16, CHUNK * STRIP * QUERIES)  # [keys / 2, QUERIES, 2]
        self._sums = Array.local(FLOATS, size * VECTORS)
        for index in loop(0, size * VECTORS):
            self._sums[index] = floats(0)
        self._peaks = [Cell(floats(LOWEST)) for _ in range(VECTORS)]
        self._totals = [Cell(floats(0)) for _ in range(VECTORS)]

    def _query(self, lane: Value) -> Value:
        return (self._start + lane).at_most(self._last)

    def _place(self, lane: Value, stride: Value | int) -> Value:
        query = self._query(lane)
        return query // self._group * stride + query % self._group * self._size

    def read(self, queries: Array, stride: Value) -> None:
        """Turn the queries from rows into lanes. `write` turns the results back."""
        for lane in loop(0, QUERIES, WIDTH):
            for j in loop(0, self._size, LINE):
                lines = [(queries + self._place(lane + i, stride)).load(j, INTS) for i in range(WIDTH)]
                for pair, line in enumerate(transposed(lines)):
                    (self._queries + (j * QUERIES + lane * 2))[pair * 2 * QUERIES] = line

    def write(self, out: Array, stride: int) -> None:
        for vector, total in enumerate(self._totals):
            share = floats(1) / total.value
            for j in loop(0, self._size, LINE):
                sums = [(self._sums + j * VECTORS)[i * VECTORS + vector] * share for i in range(LINE)]
                for i, line in enumerate(transposed(list(map(paired, sums[::2], sums[1::2])))):
                    (out + self._place(integer(vector * WIDTH + i), stride))[j] = line

    def _bounds(self, first: Array, end: Array) -> tuple[Value, Value, Value, Value]:
        strip = ir.VectorType(I32, STRIP)
        top, bottom = (broadcast(self._rows[lane], STRIP) for lane in (0, QUERIES - 1))
        return first.load(0, strip), end.load(0, strip), top, bottom

    def sees_some(self, first: Array, end: Array) -> Value:
        firsts, ends, top, bottom = self._bounds(first, end)
        return any_of((firsts <= bottom) & (ends > top))

    def _misses_some(self, first: Array, end: Array) -> Value:
        firsts, ends, top, bottom = self._bounds(first, end)
        return any_of((firsts > top) | (ends <= bottom))

    def score(self, keys: Array, first: Array, end: Array, strips: Array, length: Value) -> list[Value]:
        """Keep the strips' scores, and return each query's highest."""
        peaks = [Cell(floats(LOWEST)) for _ in range(VECTORS)]
        for index in loop(0, length):
            key = strips[index]
            tile = [[Cell(floats(0)) for _ in range(VECTORS)] for _ in range(STRIP)]
            for j in loop(0, self._size, WIDTH):
                for step in range(0, WIDTH, 2):
                    left = [keys + (key * self._size + j) + (i * self._size + step) for i in range(STRIP)]
                    multiply_add(tile, left, self._queries + j * QUERIES + step * QUERIES)
            with when(self._misses_some(first + key, end + key)):
                for i, cells in enumerate(tile):
                    since, until = broadcast((first + key)[i]), broadcast((end + key)[i])
                    for vector, cell in enumerate(cells):
                        row = self._rows.load(vector * WIDTH, INTS)
                        cell.value = cell.value.where((row >= since) & (row < until), -math.inf)
            for i, cells in enumerate(tile):
                for vector, cell in enumerate(cells):
                    (self._scores + index * (STRIP * VECTORS))[i * VECTORS + vector] = cell.value
                    peaks[vector].value = maximum(peaks[vector].value, cell.value)
        return [peak.value * self._scale for peak in peaks]

    def weigh(self, peaks: list[Value], length: Value) -> list[Value]:
        """Turn the scores into weights, and return the factor that brings earlier weights to the new peaks."""
        factors = []
        for new, peak, total in zip(peaks, self._peaks, self._totals, strict=True):
            old, peak.value = peak.value, maximum(peak.value, new)
            factors.append(exp2(old - peak.value))
            total.value *= factors[-1]
        shifts = [floats(0) - peak.value for peak in self._peaks]
        for key in loop(0, length * STRIP, 2):
            for vector, (shift, total) in enumerate(zip(shifts, self._totals, strict=True)):
                scores = [(self._scores + key * VECTORS)[i * VECTORS + vector] for i in (0, 1)]
                a, b = (exp2(fma(score, floats(self._scale), shift)) for score in scores)
                total.value += a + b
                (self._weights + key * QUERIES)[vector * LINE] = paired(a, b)
        return factors

    def add(self, values: Array, strips: Array, length: Value, factors: list[Value]) -> None:
        """Add the weighted values to the sums [size, QUERIES]."""
        for channel in loop(0, self._size, STRIP):
            sums = self._sums + channel * VECTORS
            tile = [[Cell(sums[i * VECTORS + j] * factor) for j, factor in enumerate(factors)] for i in range(STRIP)]
            for index in loop(0, length):
                strip = values + (strips[index] * self._size + channel * 2)
                for key in range(0, STRIP, 2):
                    left = [strip + (key * self._size + i * 2) for i in range(STRIP)]
                    multiply_add(tile, left, self._weights + index * (STRIP * QUERIES) + key * QUERIES)
            for place, cell in enumerate(cell for cells in tile for cell in cells):
                sums[place] = cell.value
