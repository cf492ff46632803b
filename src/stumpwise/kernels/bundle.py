"""Groups of arrays that kernels receive as one pointer.

Numba unpacks a tuple of arrays at every call and copies it whole into every helper. That cost more than a small round
of boosting does, and a third of the time to compile.
"""

import functools
import hashlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.arrayobj import populate_array

_WORDS = 4  # for each field: an address and up to three lengths, or one integer
_I64 = ir.IntType(64)

Layout = tuple[tuple[str, np.dtype | None, int], ...]  # each field's name, dtype (None for an integer) and dimensions


class Bundle:
    """The base of dataclasses whose fields are integers and C-contiguous arrays.

    A field may be given a new array of the same dtype and dimensions, but not while a kernel is using the bundle.
    """

    def __post_init__(self) -> None:
        values = dict(vars(self))
        layout = tuple((name, getattr(value, "dtype", None), np.ndim(value)) for name, value in values.items())
        table = np.zeros((len(layout), _WORDS), np.int64)
        vars(self).update(_table=table, _address=table.ctypes.data, _numba_type_=_type_of(layout))
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if kind := vars(self).get("_numba_type_"):
            place, dtype, ndim = kind.fields[name]
            if dtype is not None and (value.dtype != dtype or value.ndim != ndim or not value.flags.c_contiguous):
                raise TypeError(f"{name} must be a contiguous {ndim}-dimensional array of {dtype}")
            words = (value,) if dtype is None else (value.ctypes.data, *value.shape)
            vars(self)["_table"][place, : ndim + 1] = words
        vars(self)[name] = value


class _BundleType(types.Type):
    def __init__(self, layout: Layout) -> None:
        self.fields = {name: (place, dtype, ndim) for place, (name, dtype, ndim) in enumerate(layout)}
        super().__init__(f"Bundle{hashlib.sha256(repr(layout).encode()).hexdigest()[:12]}")

    def field_type(self, name: str) -> Any:
        _, dtype, ndim = self.fields[name]
        return types.int64 if dtype is None else types.Array(from_dtype(dtype), ndim, "C")


_type_of = functools.cache(_BundleType)


@register_model(_BundleType)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _BundleType) -> None:
        super().__init__(manager, kind, _I64.as_pointer())


@unbox(_BundleType)
def _unbox(kind: _BundleType, bundle: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(bundle, "_address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _I64.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _BundleType

    def generic_resolve(self, kind: _BundleType, name: str) -> Any:
        return kind.field_type(name)


@lower_getattr_generic(_BundleType)
def _read_field(context: Any, builder: Any, kind: _BundleType, table: Any, name: str) -> Any:
    place, dtype, ndim = kind.fields[name]

    def word(offset: int, of_type: Any = _I64) -> Any:
        loaded = builder.load(builder.bitcast(cgutils.gep(builder, table, place * _WORDS + offset), of_type.as_pointer()))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that loops need not read it again
        return loaded

    if dtype is None:
        return word(0)
    array = context.make_array(kind.field_type(name))(context, builder)
    shape, strides = [word(1 + axis) for axis in range(ndim)], [_I64(dtype.itemsize)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, word(0, array.data.type), shape, strides, dtype.itemsize, None)
    return array._getvalue()
