"""Running sums of eight cells at once, as portable LLVM instructions. One at a time, each would wait for the last."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stumpwise.runtime.intrinsics import address_of, instruction
from stumpwise.runtime.types import Array

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _shuffle(builder: Any, first: Any, second: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(places)), places))


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_DOUBLES, None), value, _I32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _scan(builder: Any, vector: Any) -> Any:
    """Hillis and Steele (1986)."""
    for shift in (1, 2, 4):
        shifted = _shuffle(builder, ir.Constant(_DOUBLES, None), vector, range(LANES - shift, 2 * LANES - shift))
        vector = builder.fadd(vector, shifted)
    return vector


def _plain_sum_pairs(
    cells: Array, width: int, steps: Array, t: int, before: tuple[float, float], unit: float, a: Array, b: Array
) -> tuple[float, float]:
    sums = np.asarray(cells)[np.asarray(steps)[t : t + LANES, None].astype(int) * width + (0, 1)]
    for shift in (1, 2, 4):
        sums[shift:] = sums[shift:] + sums[:-shift]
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
        _, width, _, t, before, unit, _, _ = arguments

        def pointer(position: int, index: Any, lanes: int, kind: Any) -> Any:
            address = address_of(context, builder, signature.args[position], arguments[position], index)
            return builder.bitcast(
                address, kind.as_pointer() if lanes == 1 else ir.VectorType(kind, lanes).as_pointer()
            )

        steps = [builder.load(pointer(2, builder.add(t, _I64(k)), 1, _I32)) for k in range(LANES)]
        places = [builder.mul(builder.zext(step, _I64), width) for step in steps]
        parts = [builder.load(pointer(0, place, 2, ir.DoubleType()), align=8) for place in places]
        for size in (4, 8):
            parts = [
                _shuffle(builder, low, high, range(size)) for low, high in zip(parts[::2], parts[1::2], strict=True)
            ]
        after = []
        for side in range(2):
            own, start = (
                _scan(builder, _shuffle(builder, parts[0], parts[1], range(side, 2 * LANES, 2))),
                builder.extract_value(before, side),
            )
            scaled = builder.fmul(builder.fadd(own, _spread(builder, start)), _spread(builder, unit))
            builder.store(scaled, pointer(6 + side, t, LANES, ir.DoubleType()), align=8)
            after.append(builder.fadd(start, builder.extract_element(own, _I32(LANES - 1))))
        return context.make_tuple(builder, sums, after)

    return sums(cells, types.int64, steps, types.int64, sums, types.float64, a, b), generate


@instruction(lambda array, at: int(np.asarray(array)[at : at + LANES].view("<i8")[0]))
def eight_bytes(typing: Any, array: Any, at: Any) -> Any:
    """As one integer, in which the first is the lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(address, _I64.as_pointer()), align=1)

    return types.int64(array, types.int64), generate
