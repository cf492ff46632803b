"""How kernels are compiled and cached."""

import contextlib
import functools
import gc
import hashlib
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba import config, njit, types
from numba.core import sigutils
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserProvidedCacheLocator
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin

from stumpwise.runtime.indexing import PlainIndexing

# Kernels never allocate, so reference counting is off: it costs compile time, and threads fight over its counters.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_USES_RUNTIME = re.compile(rb"from stumpwise\.runtime\.(jit|struct) import")


@functools.cache
def _source_digest() -> str:
    """Of every file that has a part in some kernel: the runtime's own, and those that compile or lay out anything."""
    sources = ((path, path.read_bytes()) for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    parts = [text for path, text in sources if path.parent.name == "runtime" or _USES_RUNTIME.search(text)]
    return hashlib.sha256(b"".join(parts)).hexdigest()


@functools.cache
def _announce() -> None:
    print("stumpwise: compiling for this machine, which takes a few seconds and is done once", file=sys.stderr)


class _GivenFolder(UserProvidedCacheLocator):
    """NUMBA_CACHE_DIR, even if it is read-only, as in a container. Numba would pass over a warm cache there."""

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)


class _Folders(CompileResultCacheImpl):
    _locator_classes = [_GivenFolder, *CompileResultCacheImpl._locator_classes]


class _Cache(FunctionCache):
    """Numba's disk cache, keyed on every kernel file: by itself it misses a change to a helper in another file."""

    _impl_class = _Folders

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a read-only or full disk costs only the next process's time
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _source_digest(), config.BOUNDSCHECK

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba first imports its whole compiler, for 0.3 s. Finished kernels need none of it.
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(sig, target_context)
            # Two processes that compile at once may each write the file that the index names for the other.
            if compiled is not None and compiled.signature.args == sigutils.normalize_signature(sig)[0]:
                return compiled
        return None


class _Whole(JITCodeLibrary):
    """A kernel's code, optimised once. Numba's two earlier rounds are there to prune reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Part(_Whole):
    """Code that only kernels call. Numba would optimise it, and make machine code, again at every level of calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


_resolve = types.BaseFunction.get_call_type
_resolved: dict[Any, Any] = {}


def _resolve_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    key = (function, tuple(arguments), tuple(dict(keywords).items()))
    if key not in _resolved:
        _resolved[key] = _resolve(function, context, arguments, keywords)
    return _resolved[key]


@contextlib.contextmanager
def _hurried() -> Iterator[None]:
    """Spare a third of the compiler's time. Its lock is held, so nobody else's code is compiled meanwhile.

    It would try every overload of an operator at each use, and collect garbage among millions of live objects.
    """
    collecting, types.BaseFunction.get_call_type = gc.isenabled(), _resolve_once
    gc.disable()
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = _resolve
        if collecting:
            gc.enable()


class _PartCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [
            (PlainIndexing if step is NativeLowering else step, title)
            for step, title in pipeline.passes
            if step is not InlineClosureLikes  # kernels have no closures, and the search for them is slow
        ]
        pipeline.finalize()
        return [pipeline]


class _Compiler(_PartCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        _announce()
        with _hurried():
            return super().compile_extra(function)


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
    compiled = njit(nogil=True, pipeline_class=_Compiler, **_OPTIONS)(function)
    compiled.compile = _signals_deferred()(compiled.compile)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
        compiled._cache = _Cache(function)
    return compiled


def inner(function: Callable[..., Any], forceinline: bool = False) -> Any:
    """Let kernels call a function."""

    @functools.cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags, target = Flags(), cpu_target.target_context
        options = {"nopython": True, "no_cpython_wrapper": True, "forceinline": forceinline, **_OPTIONS}
        cpu_target.options.parse_as_flags(flags, options)
        flags.no_compile = flags.no_rewrites = True
        library = _Part(target.codegen(), function.__qualname__)
        result = compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library, _PartCompiler
        )
        if not forceinline:  # copies at every call would take long to compile, and gain nothing
            library.get_function(result.fndesc.llvm_func_name).add_function_attribute("noinline")
        return result

    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return compiled(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def inline(function: Callable[..., Any]) -> Any:
    """Compile a short function into the kernels that call it."""
    return inner(function, forceinline=True)


@functools.cache
def stage_address(stage: Any, struct_type: Any) -> int:
    """Where a kernel that takes a struct and an integer starts. Called by address, it is compiled only if needed."""
    result = stage.get_compile_result(types.none(struct_type, types.int64))
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
