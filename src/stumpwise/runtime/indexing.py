"""Indexing contiguous arrays in few instructions, with Python's meaning.

Numba's own indexing writes several times the instructions, and kernels are mostly indexing, so they would compile
more slowly.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.lowering import Lower
from numba.np.arrayobj import load_item, store_item

from stumpwise.runtime.struct import assembled, contiguous_array

_I64 = ir.IntType(64)


def _parts(array: Any, index: Any) -> tuple[Any, ...] | None:
    """The index's types, if they are integers and then perhaps a slice with no step, into a contiguous array."""
    parts = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    if not (isinstance(array, types.Array) and array.layout == "C" and parts):
        return None
    sliced = isinstance(parts[-1], types.SliceType) and not parts[-1].has_step
    return parts if all(isinstance(part, types.Integer) for part in parts[: len(parts) - sliced]) else None


class PlainIndexing(Lower):
    def record(self, kind: Any, **fields: Any) -> Any:
        return assembled(self.context, self.builder, kind, **fields)

    def field(self, kind: Any, array: Any, name: str, *within: int) -> Any:
        return self.builder.extract_value(
            array, [self.context.data_model_manager[kind].get_field_position(name), *within]
        )

    def _wrap(self, index: Any, length: Any) -> Any:
        """A negative index counts from the end."""
        negative = self.builder.icmp_signed("<", index, _I64(0))
        return self.builder.select(negative, self.builder.add(index, length), index)

    def _slice_end(self, whole: Any, which: int, low: Any, high: Any) -> Any:
        """A slice's start (0) or stop (1), kept within low..high."""
        value = self._wrap(self.builder.extract_value(whole, which), high)
        value = self.builder.select(self.builder.icmp_signed("<", value, low), low, value)
        return self.builder.select(self.builder.icmp_signed(">", value, high), high, value)

    def _locate(self, variable: Any, index: Any, parts: tuple[Any, ...]) -> tuple[Any, list[Any]]:
        """The address of what is indexed, and its shape."""
        builder, kind, array = self.builder, self.typeof(variable.name), self.loadvar(variable.name)
        given, offset, shape = self.loadvar(index.name), None, []
        values = (
            cgutils.unpack_tuple(builder, given) if isinstance(self.typeof(index.name), types.BaseTuple) else [given]
        )
        for axis in range(kind.ndim):
            length = self.field(kind, array, "shape", axis)
            offset = offset and builder.mul(offset, length)
            if axis >= len(parts):
                shape.append(length)
                continue
            if isinstance(parts[axis], types.Integer):
                place = self.context.cast(builder, values[axis], parts[axis], types.int64)
                if parts[axis].signed:
                    place = self._wrap(place, length)
                if self.context.enable_boundscheck:
                    cgutils.do_boundscheck(self.context, builder, place, length, axis)
            else:
                place = self._slice_end(values[axis], 0, _I64(0), length)
                shape.append(builder.sub(self._slice_end(values[axis], 1, place, length), place))
            offset = builder.add(offset, place) if offset else place
        return builder.gep(self.field(kind, array, "data"), [offset], inbounds=True), shape

    def lower_getitem(self, wanted: Any, expression: Any, variable: Any, index: Any, signature: Any) -> Any:
        whole, kind = self.typeof(variable.name), signature.return_type
        if not (parts := _parts(whole, self.typeof(index.name))):
            return super().lower_getitem(wanted, expression, variable, index, signature)
        data, shape = self._locate(variable, index, parts)
        if shape:
            view = contiguous_array(self.context, self.builder, kind, data, shape)
            return self.context.cast(self.builder, view, kind, wanted)
        return self.context.cast(self.builder, load_item(self.context, self.builder, whole, data), kind, wanted)

    def lower_setitem(self, variable: Any, index: Any, value: Any, signature: Any) -> Any:
        whole = self.typeof(variable.name)
        parts = _parts(whole, self.typeof(index.name))
        if not parts or len(parts) < whole.ndim or isinstance(parts[-1], types.SliceType):
            return super().lower_setitem(variable, index, value, signature)
        item = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), whole.dtype)
        return store_item(self.context, self.builder, whole, item, self._locate(variable, index, parts)[0])
