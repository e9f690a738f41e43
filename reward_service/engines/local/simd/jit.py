"""Traces a Python function into machine code.

The function runs once, on symbolic values. Its own loops and conditions are therefore unrolled, while `loop` and `when`
become the kernel's.
"""

import ctypes
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from llvmlite import binding, ir
from torch import Tensor


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


BF16, F32, I8, I32, I64 = _BFloat(), ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
ELEMENTS = {torch.bfloat16: BF16, torch.float32: F32, torch.uint8: I8, torch.int32: I32, torch.int64: I64}

_builder: ContextVar[Any] = ContextVar("builder")
code = _builder.get
_compiling = threading.Lock()


def _operator(on_ints: str, on_floats: str = "") -> Callable[["Value", "Value | float"], "Value"]:
    def apply(self: "Value", other: "Value | float") -> "Value":
        is_float = getattr(self.ir.type, "element", self.ir.type) == F32
        return Value(getattr(code(), on_floats if is_float else on_ints)(self.ir, self.like(other).ir))

    return apply


def _comparison(sign: str) -> Callable[["Value", "Value | float"], "Value"]:
    return lambda self, other: Value(code().icmp_signed(sign, self.ir, self.like(other).ir))


class Value:
    """A number or a vector in a register."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    __add__, __sub__, __mul__ = _operator("add", "fadd"), _operator("sub", "fsub"), _operator("mul", "fmul")
    __floordiv__, __mod__, __truediv__ = _operator("udiv"), _operator("urem"), _operator("", "fdiv")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known while it is traced. Use `when` or `where`.")

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else Value(self.ir.type(other))

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        return Value(code().select(condition.ir, self.ir, self.like(otherwise).ir))

    def at_most(self, limit: "Value | int") -> "Value":
        return self.where(self < limit, limit)

    def long(self) -> "Value":
        return Value(code().sext(self.ir, I64))

    def short(self) -> "Value":
        return Value(code().trunc(self.ir, I32))

    def view(self, kind: Any) -> "Value":
        """The same bits as another type."""
        return Value(code().bitcast(self.ir, kind))


def integer(number: Value | int) -> Value:
    return number if isinstance(number, Value) else Value(I64(number))


class Array:
    """Flat memory. `array + n` starts n elements further on. Nothing checks an index."""

    def __init__(self, pointer: Any, element: Any) -> None:
        self.pointer, self.element = pointer, element

    @classmethod
    def local(cls, element: Any, count: int) -> "Array":
        with code().goto_entry_block():
            pointer = code().alloca(element, count)
        pointer.align, pointer.type = 64, ir.PointerType()
        return cls(pointer, element)

    def __add__(self, offset: Value | int) -> "Array":
        return Array(code().gep(self.pointer, [integer(offset).ir], source_etype=self.element), self.element)

    def __getitem__(self, index: Value | int) -> Value:
        return self.load(index, self.element)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        code().store(value.ir, (self + index).pointer, align=1)

    def load(self, index: Value | int, kind: Any) -> Value:
        return Value(code().load((self + index).pointer, typ=kind, align=1))


class Cell:
    """A value that changes inside `loop` or `when`. The compiler keeps it in a register."""

    def __init__(self, start: Value) -> None:
        self._home = Array.local(start.ir.type, 1)
        self.value = start

    @property
    def value(self) -> Value:
        return self._home[0]

    @value.setter
    def value(self, new: Value) -> None:
        self._home[0] = new


def loop(start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    index = Cell(integer(start))
    test, body, after = (code().append_basic_block() for _ in range(3))
    code().branch(test)
    code().position_at_end(test)
    code().cbranch((index.value < stop).ir, body, after)
    code().position_at_end(body)
    yield index.value
    index.value += step
    code().branch(test)
    code().position_at_end(after)


def when(condition: Value) -> AbstractContextManager[object]:
    block: AbstractContextManager[object] = code().if_then(condition.ir)
    return block


def intrinsic(name: str, result: Any, *arguments: Any) -> Value:
    module = code().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return Value(code().call(module.globals.get(name) or ir.Function(module, signature, name), arguments))


class Kernel:
    """`body` takes an `Array` for each tensor of a call, a `Value` for each int, and then the constants."""

    def __init__(self, body: Callable[..., None], constants: tuple[Hashable, ...]) -> None:
        self._body, self._constants = body, constants
        self._compiled: dict[tuple[torch.dtype | None, ...], Any] = {}

    @staticmethod
    @cache
    def of(body: Callable[..., None], *constants: Hashable) -> "Kernel":
        return Kernel(body, constants)

    def __call__(self, *arguments: Tensor | int) -> None:
        """Runs without the interpreter's lock."""
        if not all(each.is_contiguous() for each in arguments if isinstance(each, Tensor)):
            raise ValueError("A kernel takes only contiguous tensors.")
        dtypes = tuple(argument.dtype if isinstance(argument, Tensor) else None for argument in arguments)
        with _compiling:
            if dtypes not in self._compiled:
                self._compiled[dtypes] = _compile(self._trace(dtypes), len(dtypes))
        self._compiled[dtypes](*(each.data_ptr() if isinstance(each, Tensor) else each for each in arguments))

    def _trace(self, dtypes: tuple[torch.dtype | None, ...]) -> str:
        signature = ir.FunctionType(ir.VoidType(), [ir.PointerType() if dtype else I64 for dtype in dtypes])
        function = ir.Function(ir.Module(), signature, "kernel")
        _builder.set(ir.IRBuilder(function.append_basic_block()))
        arguments = zip(function.args, dtypes, strict=True)
        self._body(
            *(Array(arg, ELEMENTS[dtype]) if dtype else Value(arg) for arg, dtype in arguments), *self._constants
        )
        code().ret_void()
        return str(function.module)


def _compile(source: str, arguments: int) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=3
    )
    module = binding.parse_assembly(source)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    engine = binding.create_mcjit_compiler(module, machine)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(engine.get_function_address("kernel"))
    function.engine = engine  # type: ignore[attr-defined]  # owns the machine code
    return function
