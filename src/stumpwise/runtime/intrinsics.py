"""Machine operations that Numba has no name for, written as portable LLVM instructions.

Each `@instruction` is given with the plain Python that stands in for it under NUMBA_DISABLE_JIT=1, which is also the
easiest way to read what it does. The function below the decorator is Numba's definition: it takes the arguments' types,
and returns a signature and a function that writes the instructions. Callers leave out its first parameter.

None checks bounds, except that the vectors of eight floats do under NUMBA_BOUNDSCHECK=1.
"""

import ctypes
import functools
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike

from stumpwise.runtime import interpreter
from stumpwise.runtime.jit import INTERPRETED, inline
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


def _address_of(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _address(context: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    """Address of array[index], where the array is argument `position` and the index is the next one."""
    index = context.cast(builder, arguments[position + 1], signature.args[position + 1], types.int64)
    return _address_of(context, builder, signature.args[position], arguments[position], index)


def _shuffle(builder: Any, first: Any, second: Any, places: Any) -> Any:
    """A vector of the lanes `places`, which count through the first vector and then the second."""
    places = list(places)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(places)), places))


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with the value in every lane."""
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, _I32(0))
    return _shuffle(builder, first, first, [0] * lanes)


# Memory, bits and threads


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


def _bit_mask(flags: Array) -> int:
    return sum(1 << bit for bit in np.flatnonzero(flags).tolist())


def _plain_mask_between(codes: Array, start: int, low: int, high: int) -> int:
    own = codes[start : start + 64]
    return _bit_mask((low <= own) & (own <= high))


@instruction(_plain_mask_between)
def mask_between(typing: Any, codes: Any, start: Any, low: Any, high: Any) -> Any:
    """Bit k says whether low <= codes[start + k] <= high, for 64 codes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(codes.dtype.bitwidth), 64)
        loaded = builder.load(
            builder.bitcast(_address(context, builder, signature, arguments, 0), vector.as_pointer()), align=1
        )

        def limit(position: int) -> Any:
            value = context.cast(builder, arguments[position], signature.args[position], codes.dtype)
            return _broadcast(builder, value, 64)

        above, below = builder.icmp_unsigned(">=", loaded, limit(2)), builder.icmp_unsigned("<=", loaded, limit(3))
        return builder.bitcast(builder.and_(above, below), _I64)

    return types.int64(codes, start, low, high), generate


def _count_zeros(operation: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return operation(builder, arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@instruction(lambda bits: 64 - (int(bits) % 2**64).bit_length())
def leading_zeros(typing: Any, bits: Any) -> Any:
    """The number of zeros above the highest set bit of a 64-bit integer."""
    return _count_zeros(ir.IRBuilder.ctlz)


@instruction(lambda bits: (int(bits) & -int(bits) or 2**64).bit_length() - 1)
def trailing_zeros(typing: Any, bits: Any) -> Any:
    """The number of zeros below the lowest set bit of a 64-bit integer."""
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
    """Make `atomic_add` or `atomic_swap`."""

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
    """The bytes array[at : at + 8] as one integer, in which the first is the lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address_of(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(address, _I64.as_pointer()), align=1)

    return types.int64(array, types.int64), generate


# An exp and a log that, unlike the library's, are compiled to vector instructions. Both are right to rounding.

_ROUNDER = 1.5 * 2.0**52  # adding it rounds a float to a whole number, which is left in the low bits
_ROUNDER_BITS = 0x4338000000000000
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10  # whole multiples of the first are exact
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # of sqrt(1/2)


@inline
def exp(x: float) -> float:
    """e ** x, with x first clipped to within 700 of zero.

    Write x = k ln 2 + r, with k whole and |r| <= ln 2 / 2. Then e ** x = 2 ** k e ** r. The first factor is built from
    a float's exponent bits, and the second is Taylor's series up to r ** 13 / 13!.
    """
    x = x if x > -700.0 else -700.0
    x = x if x < 700.0 else 700.0
    shifted = multiply_add(x, 1.4426950408889634, _ROUNDER)
    twos = shifted - _ROUNDER
    rest, series, factor = multiply_add(twos, -_LN2_LOW, x - twos * _LN2_HIGH), 0.0, 1 / 6227020800
    for power in range(13, -1, -1):
        series, factor = multiply_add(series, rest, factor), factor * power
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@inline
def log(x: float) -> float:
    """The natural logarithm of a positive, normal x.

    Write x = 2 ** k m, with m between sqrt(1/2) and sqrt(2), and let s = (m - 1) / (m + 1). Then

        ln x = k ln 2 + 2 (s + s³ / 3 + s⁵ / 5 + ...)
    """
    bits = np.float64(x).view(np.int64)
    twos = (bits - _ROOT_HALF_BITS) >> 52
    near = np.int64(bits - (twos << 52)).view(np.float64)
    ratio, series = (near - 1) / (near + 1), 0.0
    for odd in range(21, 0, -2):
        series = multiply_add(series, ratio * ratio, 2 / odd)
    return (np.int64(twos + _ROUNDER_BITS).view(np.float64) - _ROUNDER) * (_LN2_HIGH + _LN2_LOW) + ratio * series


# Vectors of eight float32, with which the detector tests eight windows of an image at once

WIDTH = 8
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)


class _VectorType(types.Type):
    """Numba's type for a vector of eight floats, which is kept in a register."""

    pass


@register_model(_VectorType)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _FLOATS)


_VECTOR = _VectorType("EightFloats")


def _instructions(signature: Any, build: Callable[..., Any]) -> Any:
    """An intrinsic that calls build(builder, *arguments), where each array is given as `_pointer` into it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = [
            functools.partial(_pointer, context, builder, kind, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        result = build(builder, *given)
        return None if signature.return_type == types.void else result

    return signature, generate


def _pointer(context: Any, builder: Any, kind: Any, value: Any, *offsets: Any) -> Any:
    """A pointer to the vector that starts at the offsets' sum in the flattened array."""
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        first = functools.reduce(builder.add, offsets)
        for end in (first, builder.add(first, first.type(WIDTH - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    address = functools.reduce(lambda at, offset: builder.gep(at, [offset]), offsets, array.data)
    return builder.bitcast(address, ir.VectorType(context.get_data_type(kind.dtype), WIDTH).as_pointer())


def _plain_vector(array: Array, at: int) -> Array:
    return np.asarray(array).reshape(-1)[at : at + WIDTH]


def _plain_box_sums(sums: Array, at: int, corners: tuple[int, ...]) -> Array:
    a, b, c, d = (_plain_vector(sums, at + corner) for corner in corners)
    return (a - b - c + d).view(np.int32).astype(np.float32)


@instruction(lambda array, at: _plain_vector(array, at).copy())
def load(typing: Any, array: Any, at: Any) -> Any:
    """The eight floats from place `at` of the flattened array."""
    return _instructions(_VECTOR(array, types.int64), lambda builder, into, at: builder.load(into(at), align=4))


@instruction(lambda array, at, vector: np.copyto(_plain_vector(array, at), vector))
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    signature = types.void(array, types.int64, _VECTOR)
    return _instructions(signature, lambda builder, into, at, vector: builder.store(vector, into(at), align=4))


@instruction(lambda value: np.full(WIDTH, value, np.float32))
def broadcast_float(typing: Any, value: Any) -> Any:
    """A vector with the value in every lane."""
    return _instructions(_VECTOR(types.float32), lambda builder, value: _broadcast(builder, value, WIDTH))


@instruction(np.add)
def plus(typing: Any, a: Any, b: Any) -> Any:
    return _instructions(_VECTOR(_VECTOR, _VECTOR), ir.IRBuilder.fadd)


@instruction(np.multiply)
def times(typing: Any, a: Any, b: Any) -> Any:
    return _instructions(_VECTOR(_VECTOR, _VECTOR), ir.IRBuilder.fmul)


@instruction(lambda a, b, then, otherwise: np.where(a < b, then, otherwise))
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if a < b, and else `otherwise`."""

    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _instructions(_VECTOR(*[_VECTOR] * 4), build)


@instruction(lambda a, b: _bit_mask(a < b))
def mask_less(typing: Any, a: Any, b: Any) -> Any:
    """Bit k says whether a[k] < b[k]."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH)), ir.IntType(64))

    return _instructions(types.int64(_VECTOR, _VECTOR), build)


@instruction(_plain_box_sums)
def box_sums(typing: Any, sums: Any, at: Any, corners: Any) -> Any:
    """Eight neighbouring boxes' sums from an integral image: a - b - c + d, of sums[at + corner] for four corners.

    The image's int32 may wrap round, and the difference is still right.
    """

    def build(builder: Any, into: Any, at: Any, corners: Any) -> Any:
        a, b, c, d = (builder.load(into(builder.extract_value(corners, k), at), align=4) for k in range(4))
        return builder.sitofp(builder.sub(builder.add(a, d), builder.add(b, c)), _FLOATS)

    return _instructions(_VECTOR(sums, types.int64, types.UniTuple(types.int64, 4)), build)


# Running sums of eight cells at once. One at a time, each addition would wait for the last.

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
# Sklansky's scan (1960) makes running sums of two lanes, then of four, then of eight. For each of those three steps,
# this lists the lane that each lane adds to itself. Lane 8 is zero.
_SCAN_LANES = ([8, 0, 8, 2, 8, 4, 8, 6], [8, 8, 1, 1, 8, 8, 5, 5], [8, 8, 8, 8, 3, 3, 3, 3])


def _scan(builder: Any, vector: Any) -> Any:
    for lanes in _SCAN_LANES:
        vector = builder.fadd(vector, _shuffle(builder, vector, ir.Constant(_DOUBLES, None), lanes))
    return vector


def _cell_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int = 1) -> Any:
    address = _address_of(context, builder, kind, array, index)
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return address if lanes == 1 else builder.bitcast(address, vector.as_pointer())


def _load_pairs(builder: Any, cells: Any, width: Any, steps: Any, t: Any) -> Any:
    """One vector of the first two values of each of the cells steps[t : t + 8]."""
    each = [builder.zext(builder.load(steps(builder.add(t, _I64(k)))), _I64) for k in range(LANES)]
    parts = [builder.load(cells(builder.mul(step, width), 2), align=8) for step in each]
    while len(parts) > 1:
        size = 2 * parts[0].type.count
        parts = [_shuffle(builder, low, high, range(size)) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _plain_sum_pairs(
    cells: Array, width: int, steps: Array, t: int, before: tuple[float, float], unit: float, a: Array, b: Array
) -> tuple[float, float]:
    sums = np.asarray(cells)[np.asarray(steps)[t : t + LANES, None].astype(int) * width + (0, 1)]
    for lanes in _SCAN_LANES:
        sums += np.vstack([sums, (0, 0)])[lanes]
    sums += before
    a[t : t + LANES], b[t : t + LANES] = sums.T * unit
    return sums[-1, 0], sums[-1, 1]


@instruction(_plain_sum_pairs)
def sum_pairs(typing: Any, cells: Any, width: Any, steps: Any, t: Any, before: Any, unit: Any, a: Any, b: Any) -> Any:
    """Add the first two values of the cells steps[t : t + 8] to the sums `before`, and return those.

    Each sum on the way, times `unit`, is written to a[t:] and b[t:].
    """
    sums = types.UniTuple(types.float64, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cells, steps, *outs = (
            functools.partial(_cell_pointer, context, builder, signature.args[k], arguments[k]) for k in (0, 2, 6, 7)
        )
        _, width, _, t, before, unit, _, _ = arguments
        pairs, after = _load_pairs(builder, cells, width, steps, t), []
        for side, out in enumerate(outs):
            own = _scan(builder, _shuffle(builder, pairs, pairs, range(side, 2 * LANES, 2)))
            start = builder.extract_value(before, side)
            running = builder.fadd(own, _broadcast(builder, start, LANES))
            scaled = builder.fmul(running, _broadcast(builder, unit, LANES))
            builder.store(scaled, out(t, LANES), align=8)
            after.append(builder.fadd(start, builder.extract_element(own, _I32(LANES - 1))))
        return context.make_tuple(builder, sums, after)

    return sums(cells, types.int64, steps, types.int64, sums, types.float64, a, b), generate


# Work space for vector instructions

_LINE = 64  # bytes in a cache line


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """Zeros that start on a cache line. Vector instructions are slow where they straddle two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(size + _LINE, np.uint8)
    start = -space.ctypes.data % _LINE
    return space[start : start + size].view(dtype).reshape(shape)
