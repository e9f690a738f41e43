"""Arithmetic on AVX-512 registers: 16 floats, or 16 pairs of bfloat16."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from reward_service.engines.local.simd.jit import BF16, F32, I8, I32, Array, Cell, Value, code, intrinsic

WIDTH = 16
LINE = 2 * WIDTH  # bfloat16 in a register, and in a cache line
FLOATS, INTS, HALVES = ir.VectorType(F32, WIDTH), ir.VectorType(I32, WIDTH), ir.VectorType(BF16, LINE)
# Arguments of the masked instructions: every lane, and the thread's own rounding mode.
ALL, ROUNDING = ir.IntType(WIDTH)(-1), I32(4)
# 2^x on [0, 1), highest power first, within 8e-5. bfloat16 then rounds by up to 4e-3.
EXP2 = (0.07802452, 0.22606716, 0.69583354, 0.99992522)

Tile = list[list[Cell]]


def floats(number: float) -> Value:
    return Value(FLOATS(number))


def shuffled(a: Value, b: Value, order: Sequence[int]) -> Value:
    return Value(code().shuffle_vector(a.ir, b.ir, ir.VectorType(I32, len(order))(list(order))))


def broadcast(number: Value, count: int = WIDTH) -> Value:
    single = number.view(ir.VectorType(number.ir.type, 1))
    return shuffled(single, single, [0] * count)


def widened(array: Array, index: Value | int) -> Value:
    """16 bfloat16 from memory, as floats."""
    return Value(code().fpext(array.load(index, ir.VectorType(BF16, WIDTH)).ir, FLOATS))


def narrowed(low: Value, high: Value) -> Value:
    """Two vectors of floats, rounded to 32 bfloat16."""
    return intrinsic("llvm.x86.avx512bf16.cvtne2ps2bf16.512", HALVES, high.ir, low.ir)


def store(array: Array, vectors: Sequence[Value]) -> None:
    """An even number of vectors of floats, as bfloat16."""
    for j in range(0, len(vectors), 2):
        array[j * WIDTH] = narrowed(vectors[j], vectors[j + 1])


def paired(a: Value, b: Value) -> Value:
    """Two vectors of floats, rounded to the pairs (a[i], b[i])."""
    both = narrowed(a, b).view(ir.VectorType(ir.IntType(16), LINE))
    return shuffled(both, both, [i + half for i in range(WIDTH) for half in (0, WIDTH)]).view(INTS)


def interleaved(a: Value, b: Value) -> list[Value]:
    """a[0], b[0], a[1], b[1] and so on, as two vectors."""
    count = a.ir.type.count
    order = [i + other for i in range(count) for other in (0, count)]
    return [shuffled(a, b, order[:count]), shuffled(a, b, order[count:])]


def transposed(rows: list[Value]) -> list[Value]:
    for _ in range(4):
        rows = [half for a, b in zip(rows[:8], rows[8:], strict=True) for half in interleaved(a, b)]
    return rows


def any_of(flags: Value) -> Value:
    return intrinsic(f"llvm.vector.reduce.or.v{flags.ir.type.count}i1", ir.IntType(1), flags.ir)


def swapped(x: Value, distance: int) -> Value:
    return shuffled(x, x, [i ^ distance for i in range(WIDTH)])


def total(x: Value, add: Callable[[Value, Value], Value] = Value.__add__) -> Value:
    """The sum of the lanes, in every lane."""
    for distance in (8, 4, 2, 1):
        x = add(x, swapped(x, distance))
    return x


def as_bytes(x: Value) -> Value:
    """Floats from 0 to 255, rounded down."""
    return Value(code().trunc(code().fptosi(x.ir, INTS), ir.VectorType(I8, WIDTH)))


def fma(a: Value, b: Value, c: Value) -> Value:
    return intrinsic("llvm.fma.v16f32", FLOATS, a.ir, b.ir, c.ir)


def maximum(a: Value, b: Value) -> Value:
    return intrinsic("llvm.x86.avx512.max.ps.512", FLOATS, a.ir, b.ir, ROUNDING)


def sqrt(x: Value) -> Value:
    return intrinsic("llvm.sqrt.v16f32", FLOATS, x.ir)


def exp2(x: Value) -> Value:
    """`reduce` gives x - floor(x), and `scalef` multiplies by 2^floor(x)."""
    above_floor = intrinsic("llvm.x86.avx512.mask.reduce.ps.512", FLOATS, x.ir, I32(9), x.ir, ALL, ROUNDING)
    power = floats(EXP2[0])
    for coefficient in EXP2[1:]:
        power = fma(power, above_floor, floats(coefficient))
    return intrinsic("llvm.x86.avx512.mask.scalef.ps.512", FLOATS, power.ir, x.ir, x.ir, ALL, ROUNDING)


def prefetch(array: Array) -> None:
    """Start to read a line into the second-level cache. An address past the end does no harm."""
    intrinsic("llvm.prefetch.p0", ir.VoidType(), array.pointer, I32(0), I32(2), I32(1))


def multiply_add(tile: Tile, left: Sequence[Array], right: Array) -> None:
    """Two steps of a matrix product: tile[i][j] += the pair at left[i] . the j-th pair at `right`."""
    columns = [right.load(LINE * j, HALVES) for j in range(len(tile[0]))]
    for cells, row in zip(tile, left, strict=True):
        pair = broadcast(row.load(0, I32)).view(HALVES)
        for cell, column in zip(cells, columns, strict=True):
            cell.value = intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, cell.value.ir, pair.ir, column.ir)
