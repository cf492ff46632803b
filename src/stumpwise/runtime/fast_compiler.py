"""Compiling kernels in a third of stock Numba's time, by leaving out work that they do not need.

It uses much of Numba that is not public, so `jit` imports it only on the versions that it was tested with.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from numba import njit, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin

from stumpwise.runtime.cache import KernelCache
from stumpwise.runtime.indexing import PlainIndexing


class LightCache(KernelCache):
    def _load(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import its whole compiler, for 0.3 s. Finished kernels need none of it."""
        return self._load_overload(sig, target_context)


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
        with _hurried():
            return super().compile_extra(function)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Stands in for `numba.njit`."""
    return njit(pipeline_class=_Compiler, **options)(function)


def register(function: Callable[..., Any], **options: Any) -> None:
    """Stands in for `numba.extending.register_jitable`."""

    @functools.cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags, target = Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, {"nopython": True, "no_cpython_wrapper": True, **options})
        flags.no_compile = flags.no_rewrites = True
        library = _Part(target.codegen(), function.__qualname__)
        result = compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library, _PartCompiler
        )
        if not options["forceinline"]:  # copies at every call would take long to compile, and gain nothing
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
