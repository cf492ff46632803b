"""Machine operations that Numba has no name for, as portable LLVM instructions. None checks bounds.

Each is given with the plain Python that stands in for it under NUMBA_DISABLE_JIT=1.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stumpwise.runtime import interpreter
from stumpwise.runtime.jit import INTERPRETED
from stumpwise.runtime.types import Array

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_ATOMIC = threading.Lock()

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("stumpwise_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)


def instruction(plain: Callable[..., Any]) -> Callable[[Any], Any]:
    """Numba's `intrinsic` decorator, with what the intrinsic means in Python."""
    return lambda definition: plain if INTERPRETED else intrinsic(definition)


def address_of(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _address(context: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    """Address of array[index], where the array is argument `position` and the index is the next one."""
    index = context.cast(builder, arguments[position + 1], signature.args[position + 1], types.int64)
    return address_of(context, builder, signature.args[position], arguments[position], index)


def _plain_add_lanes(target: Array, at: int, values: tuple[float, ...]) -> None:
    for lane, value in enumerate(values):
        target[at + lane] += value


@instruction(_plain_add_lanes)
def add_lanes(typing: Any, target: Any, at: Any, values: Any) -> Any:
    """Add a tuple of doubles to target[at:], in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), len(values)), None)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, value, _I32(lane))
        to = builder.bitcast(_address(context, builder, signature, arguments, 0), vector.type.as_pointer())
        builder.store(builder.fadd(builder.load(to, align=8), vector), to, align=8)

    return types.void(target, at, values), generate


def bit_mask(flags: Array) -> int:
    return sum(1 << bit for bit in np.flatnonzero(flags).tolist())


def _plain_mask_between(codes: Array, start: int, low: int, high: int) -> int:
    own = codes[start : start + 64]
    return bit_mask((low <= own) & (own <= high))


@instruction(_plain_mask_between)
def mask_between(typing: Any, codes: Any, start: Any, low: Any, high: Any) -> Any:
    """Bit k says whether low <= codes[start + k] <= high, for 64 codes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(codes.dtype.bitwidth), 64)
        loaded = builder.load(
            builder.bitcast(_address(context, builder, signature, arguments, 0), vector.as_pointer()), align=1
        )

        def spread(position: int) -> Any:
            value = context.cast(builder, arguments[position], signature.args[position], codes.dtype)
            first = builder.insert_element(ir.Constant(vector, None), value, _I32(0))
            return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, 64), None))

        above, below = builder.icmp_unsigned(">=", loaded, spread(2)), builder.icmp_unsigned("<=", loaded, spread(3))
        return builder.bitcast(builder.and_(above, below), _I64)

    return types.int64(codes, start, low, high), generate


def _count_zeros(operation: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return operation(builder, arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@instruction(lambda bits: 64 - (int(bits) % 2**64).bit_length())
def leading_zeros(typing: Any, bits: Any) -> Any:
    """Of a 64-bit integer."""
    return _count_zeros(ir.IRBuilder.ctlz)


@instruction(lambda bits: (int(bits) & -int(bits) or 2**64).bit_length() - 1)
def trailing_zeros(typing: Any, bits: Any) -> Any:
    """Of a 64-bit integer."""
    return _count_zeros(ir.IRBuilder.cttz)


@instruction(lambda array, index: None)
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading array[index] into the cache. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments, 0), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, index), generate


def _atomic(operation: str) -> Any:
    def plain(array: Array, index: int, value: int) -> int:
        with _ATOMIC:
            held = array[index]
            array[index] = held + value if operation == "add" else value
        return held

    @instruction(plain)
    def change(typing: Any, array: Any, index: Any, value: Any) -> Any:
        """Change an int64 that threads share, and return what it held."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, signature, arguments, 0)
            return builder.atomic_rmw(operation, address, arguments[2], "acq_rel")

        return types.int64(array, index, types.int64), generate

    return change


atomic_add, atomic_swap = _atomic("add"), _atomic("xchg")


@instruction(lambda array, index: array[index])
def atomic_load(typing: Any, array: Any, index: Any) -> Any:
    """Read an int64 that threads share, and see all that its writer wrote before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments, 0), "acquire", 8)

    return types.int64(array, index), generate


@instruction(lambda: time.sleep(0))
def yield_core(typing: Any) -> Any:
    """Let another thread have this core, if one is waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, []), "stumpwise_yield"), [])

    return types.void(), generate


@instruction(lambda a, b, c: a * b + c)
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        declared = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, declared, "llvm.fmuladd.f64"), arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@instruction(interpreter.call_stage)
def call_stage(typing: Any, address: Any, struct: Any, argument: Any) -> Any:
    """Call the kernel at an address with a struct's address and an integer. Return whether it raised."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kinds = (types.int64, types.int64)
        function = builder.inttoptr(arguments[0], context.call_conv.get_function_type(types.none, kinds).as_pointer())
        return context.call_conv.call_function(builder, function, types.none, kinds, arguments[1:])[0].is_error

    return types.boolean(types.int64, types.int64, types.int64), generate


@instruction(lambda array, at: int(np.asarray(array)[at : at + 8].view("<i8")[0]))
def eight_bytes(typing: Any, array: Any, at: Any) -> Any:
    """As one integer, in which the first is the lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(address, _I64.as_pointer()), align=1)

    return types.int64(array, types.int64), generate
