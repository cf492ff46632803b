"""The decorators that make kernels, and the choice of what compiles them.

    @kernel    a loop that Python calls; it runs without the GIL, and is cached on disk
    @inner     a function that kernels call
    @inline    the same, compiled into each caller

A kernel means the same in three modes: with `fast_compiler`, on the Numba that it was tested with; with stock Numba, on
any other or if STUMPWISE_STOCK_NUMBA=1; and as plain Python with `interpreter`, if NUMBA_DISABLE_JIT=1.

Writing a kernel has its own rules:

- It cannot allocate an array, and a helper cannot return one. The caller passes in the output and any work space.
- Indices are not checked, unless NUMBA_BOUNDSCHECK=1. Division by zero gives infinity or NaN, as in NumPy.
- A signed index costs a test for being negative, which can keep a loop from being vectorised. That is why hot loops
  wrap their indices in `np.uint64`, or slice an array before the loop.
- Numba compiles a kernel anew for each set of argument types, so callers keep to as few as they can.
"""

import contextlib
import contextvars
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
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

kernels: set[Any] = set()  # all that have been defined so far
cancellation = contextvars.ContextVar[threading.Event | None]("cancellation", default=None)  # set in threads of `jobs`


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
    """The address of a kernel that takes a struct and an integer, for `intrinsics.call_stage`.

    A kernel that calls its stages by address does not contain them, so each is compiled only if the data needs it.
    """
    if INTERPRETED:
        return interpreter.stage_address(stage, struct_type)
    stage.compile((struct_type, numba.types.int64))  # the cache would keep a whole signature apart from a call's types
    result = stage.get_compile_result(numba.types.none(struct_type, numba.types.int64))
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def stop_if_cancelled() -> None:
    """What Ctrl-C is to the main thread, for the threads of `jobs`. Long loops call it once a round."""
    if (closed := cancellation.get()) and closed.is_set():
        raise CancelledError


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Ctrl-C waits for one kernel to compile or load. Raised inside LLVM's callbacks, it is lost or crashes Python."""
    stop_if_cancelled()
    handlers, caught = {}, []
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if callable(handler):
                handlers[number] = handler
    for number in handlers:
        signal.signal(number, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


@functools.cache
def _announce(kept: bool) -> None:
    """Explain the wait, once."""
    if kept:
        after = "Later runs will reuse it"
    else:
        after = "To keep it for later runs, set NUMBA_CACHE_DIR to a writable folder"
    print(f"stumpwise: compiling code that is not yet cached on this machine. {after}.", file=sys.stderr)


class _Announcer(event.Listener):
    """Numba tells its listeners when it compiles, and not when it loads from the cache."""

    def on_start(self, compiling: event.Event) -> None:
        if (compiled := compiling.data["dispatcher"]) in kernels:
            _announce(writable_folder(compiled) is not None)

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
