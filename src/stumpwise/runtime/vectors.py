"""Eight floats side by side, as portable LLVM instructions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from stumpwise.runtime.intrinsics import bit_mask, instruction
from stumpwise.runtime.types import Array

WIDTH = 8
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


class _VectorType(types.Type):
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
    """To the vector that starts at the offsets' sum in the flattened array. NUMBA_BOUNDSCHECK=1 has it checked."""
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
    return _instructions(_VECTOR(array, types.int64), lambda builder, into, at: builder.load(into(at), align=4))


@instruction(lambda array, at, vector: np.copyto(_plain_vector(array, at), vector))
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    signature = types.void(array, types.int64, _VECTOR)
    return _instructions(signature, lambda builder, into, at, vector: builder.store(vector, into(at), align=4))


@instruction(lambda value: np.full(WIDTH, value, np.float32))
def spread(typing: Any, value: Any) -> Any:
    def build(builder: Any, value: Any) -> Any:
        first = builder.insert_element(ir.Constant(_FLOATS, None), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, None))

    return _instructions(_VECTOR(types.float32), build)


@instruction(np.add)
def plus(typing: Any, a: Any, b: Any) -> Any:
    return _instructions(_VECTOR(_VECTOR, _VECTOR), ir.IRBuilder.fadd)


@instruction(np.multiply)
def times(typing: Any, a: Any, b: Any) -> Any:
    return _instructions(_VECTOR(_VECTOR, _VECTOR), ir.IRBuilder.fmul)


@instruction(lambda a, b, then, otherwise: np.where(a < b, then, otherwise))
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _instructions(_VECTOR(*[_VECTOR] * 4), build)


@instruction(lambda a, b: bit_mask(a < b))
def mask_less(typing: Any, a: Any, b: Any) -> Any:
    """Bit k says whether a[k] < b[k]."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(WIDTH)), ir.IntType(64))

    return _instructions(types.int64(_VECTOR, _VECTOR), build)


@instruction(_plain_box_sums)
def box_sums(typing: Any, sums: Any, at: Any, corners: Any) -> Any:
    """The first less the second less the third plus the fourth of sums[at + corner], whose int32 may wrap."""

    def build(builder: Any, into: Any, at: Any, corners: Any) -> Any:
        a, b, c, d = (builder.load(into(builder.extract_value(corners, k), at), align=4) for k in range(4))
        return builder.sitofp(builder.sub(builder.add(a, d), builder.add(b, c)), _FLOATS)

    return _instructions(_VECTOR(sums, types.int64, types.UniTuple(types.int64, 4)), build)
