"""Running sums of eight cells at once, as portable LLVM instructions. One at a time, each would wait for the last."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stumpwise.runtime.intrinsics import address_of, instruction
from stumpwise.runtime.types import Array

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
# Sklansky's scan (1960): the lane that each one adds, in three steps. Lane 8 is zero.
_ADDED = ([8, 0, 8, 2, 8, 4, 8, 6], [8, 8, 1, 1, 8, 8, 5, 5], [8, 8, 8, 8, 3, 3, 3, 3])
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _shuffle(builder: Any, first: Any, second: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(places)), places))


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, _I32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _scan(builder: Any, vector: Any) -> Any:
    for lanes in _ADDED:
        vector = builder.fadd(vector, _shuffle(builder, vector, ir.Constant(_DOUBLES, None), lanes))
    return vector


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int = 1) -> Any:
    address = address_of(context, builder, kind, array, index)
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return address if lanes == 1 else builder.bitcast(address, vector.as_pointer())


def _load_pairs(builder: Any, cells: Any, width: Any, steps: Any, t: Any) -> Any:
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
    for lanes in _ADDED:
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
            partial(_pointer, context, builder, signature.args[k], arguments[k]) for k in (0, 2, 6, 7)
        )
        _, width, _, t, before, unit, _, _ = arguments
        pairs, after = _load_pairs(builder, cells, width, steps, t), []
        for side, out in enumerate(outs):
            own = _scan(builder, _shuffle(builder, pairs, pairs, range(side, 2 * LANES, 2)))
            start = builder.extract_value(before, side)
            scaled = builder.fmul(builder.fadd(own, _spread(builder, start)), _spread(builder, unit))
            builder.store(scaled, out(t, LANES), align=8)
            after.append(builder.fadd(start, builder.extract_element(own, _I32(LANES - 1))))
        return context.make_tuple(builder, sums, after)

    return sums(cells, types.int64, steps, types.int64, sums, types.float64, a, b), generate
