"""Groups of arrays that kernels receive as one pointer.

Numba unpacks a tuple of arrays at every call, and copies it whole into every helper. That costs more than a small round
of boosting does, and a third of the time to compile.

A `Struct` instead keeps a table of four 64-bit words for each field: an array's address and lengths, an integer, or
another struct's address. A kernel gets the table's address, and reading a field builds a view from those words. The
Python object holds the arrays, so they live as long as it does.
"""

import functools
import hashlib
import weakref
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.numpy_support import as_dtype

_WORDS = 4  # for each field: an address and up to three lengths, or one integer
_I64 = ir.IntType(64)

Layout = tuple[tuple[str, Any], ...]  # each field's name and Numba type

_by_address: weakref.WeakValueDictionary[int, "Struct"] = weakref.WeakValueDictionary()


class Struct:
    """The base of dataclasses whose fields are integers, C-contiguous arrays and other structs.

    A field may be given a new value of the same type, but not while a kernel is using the struct.
    """

    address: int
    _numba_type_: Any

    def __post_init__(self) -> None:
        values = vars(self)
        kind = _struct_type(tuple((name, _field_type(value)) for name, value in values.items()))
        table = np.array([_words(value) for value in values.values()], np.int64)
        values.update(_table=table, address=table.ctypes.data, _numba_type_=kind)
        _by_address[self.address] = self

    @staticmethod
    def at(address: int) -> "Struct":
        """The struct that has this address, for the interpreter."""
        return _by_address[address]

    def __reduce__(self) -> Any:
        """A copy has its arrays at other addresses."""
        return type(self), tuple(getattr(self, name) for name in self._numba_type_.fields)

    def __setattr__(self, name: str, value: Any) -> None:
        if kind := vars(self).get("_numba_type_"):
            if value is vars(self)[name]:
                return
            place, expected = kind.fields[name]
            if _field_type(value) is not expected:
                raise TypeError(f"{name} must be of type {expected}")
            vars(self)["_table"][place] = _words(value)
        vars(self)[name] = value


@functools.cache
def _array_type(dtype: np.dtype, ndim: int) -> Any:
    return types.Array(from_dtype(dtype), ndim, "C")


def _field_type(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value._numba_type_ if isinstance(value, Struct) else types.int64
    if not value.flags.c_contiguous:
        raise TypeError("a struct's arrays must be contiguous")
    return _array_type(value.dtype, value.ndim)


def _words(value: Any) -> tuple[int, ...]:
    if isinstance(value, np.ndarray):
        return (value.ctypes.data, *value.shape, 0, 0)[:_WORDS]  # padded with zeros
    return (value.address if isinstance(value, Struct) else value, 0, 0, 0)


# The struct as Numba sees it: its type, how it is passed, and how its fields are read


class _StructType(types.Type):
    """Named by a hash of its layout, so that the disk cache knows it in another process."""

    def __init__(self, layout: Layout) -> None:
        self.fields = {name: (place, kind) for place, (name, kind) in enumerate(layout)}
        super().__init__(f"Struct{hashlib.sha256(repr(layout).encode()).hexdigest()[:12]}")


_struct_type = functools.cache(_StructType)


@register_model(_StructType)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StructType) -> None:
        super().__init__(manager, kind, _I64.as_pointer())


@unbox(_StructType)
def _unbox(kind: _StructType, struct: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(struct, "address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _I64.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:
        return kind.fields[name][1]


def assembled(context: Any, builder: Any, kind: Any, **fields: Any) -> Any:
    """A value of one of Numba's compound types, other fields being zero. Numba would build it in memory."""
    value, model = ir.Constant(context.get_value_type(kind), None), context.data_model_manager[kind]
    for name, field in fields.items():
        value = builder.insert_value(value, field, model.get_field_position(name))
    return value


def contiguous_array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A compiled view of C-contiguous `data` with the given shape, which owns no memory."""
    strides = [_I64(as_dtype(kind.dtype).itemsize)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    lengths = {"shape": cgutils.pack_array(builder, shape), "strides": cgutils.pack_array(builder, strides)}
    count = functools.reduce(builder.mul, shape)
    return assembled(context, builder, kind, nitems=count, itemsize=strides[-1], data=data, **lengths)


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, kind: _StructType, table: Any, name: str) -> Any:
    place, field = kind.fields[name]

    def word(offset: int, of_type: Any = _I64) -> Any:
        loaded = builder.load(
            builder.bitcast(cgutils.gep(builder, table, place * _WORDS + offset), of_type.as_pointer())
        )
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that loops need not read it again
        return loaded

    if not isinstance(field, types.Array):
        return word(0, context.get_value_type(field))
    shape = [word(1 + axis) for axis in range(field.ndim)]
    data = word(0, context.get_data_type(field.dtype).as_pointer())
    return contiguous_array(context, builder, field, data, shape)
