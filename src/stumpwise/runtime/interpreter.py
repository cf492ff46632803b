"""Running kernels as plain Python, for NUMBA_DISABLE_JIT=1: slowly, but open to print(), pdb and coverage.

Kernels see their arguments as compiled code would. A record's fields are attributes. An integer is widened when it is
read, where NumPy would overflow in a byte's arithmetic, and wraps round when it is stored.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import typeof, types

from stumpwise.runtime.struct import Struct

Calls = dict[Any, list[tuple[Any, ...]]]  # for each kernel's function, the Numba types of its arguments

_stages: dict[int, Callable[..., Any]] = {}
_recordings: list[Calls] = []
_running = threading.local()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stands in for `jit.kernel`."""

    @functools.wraps(function)
    def interpreted(*arguments: Any) -> Any:
        nested, _running.kernel = getattr(_running, "kernel", False), True
        try:
            if _recordings and not nested:
                _record_call(function, tuple(map(typeof, arguments)))
            with np.errstate(all="ignore"):  # compiled arithmetic warns of nothing
                return function(*map(_as_kernels_see, arguments))
        finally:
            _running.kernel = nested

    return interpreted


def stage_address(stage: Any, struct_type: Any) -> int:
    """Stands in for `jit.stage_address`. The address is a key into a table of functions."""
    _record_call(stage.__wrapped__, (struct_type, types.int64))
    _stages[id(stage)] = stage
    return id(stage)


def call_stage(address: int, struct: int, argument: int) -> bool:
    """Stands in for `intrinsics.call_stage`. An error is left to rise, with its traceback."""
    _stages[address](Struct.at(struct), argument)
    return False


@contextlib.contextmanager
def noting_calls() -> Iterator[Calls]:
    """Collect the kernels that are called in the block, with the types that they would have been compiled for."""
    _recordings.append({})
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def _record_call(function: Callable[..., Any], signature: tuple[Any, ...]) -> None:
    for calls in _recordings:
        if signature not in calls.setdefault(function, []):
            calls[function].append(signature)


class _Array(np.ndarray):
    """An array that widens the integers that are read from it, and wraps those that are stored."""

    def __getitem__(self, index: Any) -> Any:
        return _as_kernels_see(super().__getitem__(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, _as_stored(value, self.dtype))


class _Record:
    """An element of a structured array, with its fields as attributes."""

    def __init__(self, element: np.void) -> None:
        vars(self)["_element"] = element

    def __getattr__(self, name: str) -> Any:
        if name not in self._element.dtype.names:
            raise AttributeError(name)
        return _as_kernels_see(self._element[name])

    def __setattr__(self, name: str, value: Any) -> None:
        self._element[name] = _as_stored(value, self._element.dtype[name])

    def __repr__(self) -> str:
        return repr(dict(zip(self._element.dtype.names, self._element.item(), strict=True)))


class _Fields:
    """A struct's fields, as kernels see them."""

    def __init__(self, struct: Struct) -> None:
        vars(self).update({name: _as_kernels_see(getattr(struct, name)) for name in struct._numba_type_.fields})


def _as_kernels_see(value: Any) -> Any:
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, np.ndarray):
        return value.view(_Array)
    if isinstance(value, np.void):
        return _Record(value)
    if isinstance(value, Struct):
        return _Fields(value)
    if hasattr(value, "_make"):  # a named tuple
        return value._make(map(_as_kernels_see, value))
    return value


def _as_stored(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, _Record):
        return value._element
    if dtype.kind in "iu":
        return np.uint64(int(value) % 2**64).astype(dtype)
    return value
