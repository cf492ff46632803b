"""The decorators that make kernels, and the choice of what compiles them.

A kernel means the same to `fast_compiler`, to stock Numba and, with NUMBA_DISABLE_JIT=1, to `interpreter`.
"""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

from stumpwise.runtime import interpreter
from stumpwise.runtime.cache import KernelCache, writable_folder

# The series of Numba on which the whole suite has passed with `fast_compiler`, which reaches deep into it.
_TESTED_SERIES = {(0, 68)}
# Kernels never allocate, so reference counting is off: it costs compile time, and threads fight over its counters.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

INTERPRETED = bool(numba.config.DISABLE_JIT)
FAST_COMPILER = (
    numba.version_info.short in _TESTED_SERIES and not INTERPRETED and os.environ.get("STUMPWISE_STOCK_NUMBA") != "1"
)

if FAST_COMPILER:
    from stumpwise.runtime import fast_compiler


@functools.cache
def _announce(kept: bool) -> None:
    after = (
        "Later runs will reuse it" if kept else "To keep it for later runs, set NUMBA_CACHE_DIR to a writable folder"
    )
    print(f"stumpwise: compiling code that is not yet cached on this machine. {after}.", file=sys.stderr)


class _Announcer(event.Listener):
    """Numba tells its listeners when it compiles, and not when it loads from the cache."""

    def on_start(self, compiling: event.Event) -> None:
        if (compiled := compiling.data["dispatcher"]) in kernels:
            _announce(writable_folder(compiled) is not None)

    def on_end(self, compiling: event.Event) -> None:
        pass


kernels: set[Any] = set()
event.register("numba:compile", _Announcer())


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Ctrl-C waits for one kernel to compile or load. Raised inside LLVM's callbacks, it is lost or crashes Python."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers, caught = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}, []
    for number in handlers:
        signal.signal(number, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop that Python calls. It runs without the GIL."""
    if INTERPRETED:
        return interpreter.kernel(function)
    if FAST_COMPILER:
        compiled = fast_compiler.kernel(function, nogil=True, **_OPTIONS)
    else:
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled.compile = _signals_deferred()(compiled.compile)
    with contextlib.suppress(RuntimeError, OSError):  # no writable folder, or no source: compile in every process
        compiled._cache = fast_compiler.LightCache(function) if FAST_COMPILER else KernelCache(function)
    kernels.add(compiled)
    return compiled


def inner(function: Callable[..., Any], forceinline: bool = False) -> Any:
    """Let kernels call a function."""
    if FAST_COMPILER:
        fast_compiler.register(function, forceinline=forceinline, **_OPTIONS)
    elif not INTERPRETED:
        register_jitable(forceinline=forceinline, **_OPTIONS)(function)
    return function


def inline(function: Callable[..., Any]) -> Any:
    """Compile a short function into the kernels that call it."""
    return inner(function, forceinline=True)


@functools.cache
def stage_address(stage: Any, struct_type: Any) -> int:
    """Where a kernel that takes a struct and an integer starts. Called by address, it is compiled only if needed."""
    if INTERPRETED:
        return interpreter.stage_address(stage, struct_type)
    stage.compile((struct_type, numba.types.int64))  # the cache would keep a whole signature apart from a call's types
    result = stage.get_compile_result(numba.types.none(struct_type, numba.types.int64))
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
