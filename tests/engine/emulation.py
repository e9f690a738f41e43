"""The five AVX-512 instructions of the simd kernels in portable code, so that their tests run on any x86 CPU."""

from llvmlite import ir

from reward_service.engines.local.simd import jit
from reward_service.engines.local.simd.jit import Value, code
from reward_service.engines.local.simd.vectors import FLOATS, HALVES, INTS, LINE, WIDTH, floats, fma, shuffled


def _shifted(x, bits):
    return Value((code().shl if bits > 0 else code().lshr)(x.ir, INTS(abs(bits))))


def _narrow(high, low):
    def rounded(x):
        bits = x.view(INTS)
        nearest_even = _shifted(bits + 0x7FFF + (_shifted(bits, -16) & 1), -16)
        return Value(code().trunc(nearest_even.ir, ir.VectorType(ir.IntType(16), WIDTH)))

    return shuffled(rounded(low), rounded(high), range(LINE)).view(HALVES)


def _dot(total, a, b):
    for half in (lambda x: _shifted(x, 16), lambda x: x & -0x10000):
        total = fma(*(half(x.view(INTS)).view(FLOATS) for x in (a, b)), total)
    return total


def _maximum(a, b, *_):
    return a.where(Value(code().fcmp_ordered(">", a.ir, b.ir)), b)


def _bounded(x):
    """Between the exponents of 0 and of infinity."""
    return floats(0) - _maximum(floats(0) - _maximum(x, floats(-127)), floats(-128))


def _floor(x):
    return jit.intrinsic("llvm.floor.v16f32", FLOATS, _bounded(x).ir)


def _scale(x, exponent, *_):
    return x * _shifted(Value(code().fptosi(_floor(exponent).ir, INTS)) + 127, 23).view(FLOATS)


PORTABLE = {
    "llvm.x86.avx512bf16.cvtne2ps2bf16.512": _narrow,
    "llvm.x86.avx512bf16.dpbf16ps.512": _dot,
    "llvm.x86.avx512.max.ps.512": _maximum,
    "llvm.x86.avx512.mask.reduce.ps.512": lambda x, *_: _bounded(x) - _floor(x),
    "llvm.x86.avx512.mask.scalef.ps.512": _scale,
}


def intrinsic(name, result, *arguments):
    return PORTABLE[name](*map(Value, arguments)) if name in PORTABLE else jit.intrinsic(name, result, *arguments)
