"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import config, njit
from numba.core.caching import FunctionCache

# Kernels never allocate, so reference counting is off: it costs compile time, and threads fight over its counters.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@functools.cache
def _announce() -> None:
    print("stumpwise: compiling for this machine, which takes a few seconds and is done once", file=sys.stderr)


class _Cache(FunctionCache):
    """Numba's disk cache, keyed on every kernel file: by itself it misses a change to a helper in another file."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _source_digest(), config.BOUNDSCHECK

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = super().load_overload(sig, target_context)
        if compiled is None:
            _announce()
        return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop that Python calls. It runs without the GIL."""
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
        compiled._cache = _Cache(function)
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a short function into the kernels that call it."""
    return njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
