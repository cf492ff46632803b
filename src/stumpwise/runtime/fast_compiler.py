"""Compiling kernels in a fraction of stock Numba's time, by leaving out work that they do not need.

It uses much of Numba that is not public, so `jit` imports it only on the versions that it was tested with.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite.binding import Linkage
from numba import njit, types
from numba.core import untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags, compile_extra
from numba.core.postproc import PostProcessor
from numba.core.registry import cpu_target
from numba.core.transforms import canonicalize_cfg
from numba.core.typed_passes import IRLegalization, NativeLowering, NopythonRewrites
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from stumpwise.runtime.cache import KernelCache
from stumpwise.runtime.lowering import BriefLowering


class LightCache(KernelCache):
    def _load(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import its whole compiler, for 0.3 s. Finished kernels need none of it."""
        return self._load_overload(sig, target_context)


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Part(_Library):
    """Code that only kernels call. Numba would copy it, optimise it and make machine code at every level of calls."""

    def finalize(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.weak_odr  # two parts may each hold a copy of one of Numba's helpers
        self._finalized = True


class _Whole(_Library):
    """A kernel's code, optimised once. Numba's two earlier rounds are there to prune reference counts."""

    _linking_libraries: list[Any]

    def finalize(self) -> None:
        needed = list(dict.fromkeys(self._linking_libraries))
        for library in needed:  # which grows meanwhile
            if isinstance(library, _Part):
                self._final_module.link_in(library._final_module, preserve=True)
                needed += [other for other in dict.fromkeys(library._linking_libraries) if other not in needed]
        for function in self._final_module.functions:
            if function.linkage == Linkage.weak_odr:
                function.linkage = Linkage.internal
        self._linking_libraries = [library for library in needed if not isinstance(library, _Part)]
        super().finalize()

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


_resolve = types.BaseFunction.get_call_type
_resolved: dict[Any, Any] = {}


def _resolve_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    key = (function, tuple(arguments), tuple(dict(keywords).items()))
    if key not in _resolved:
        _resolved[key] = _resolve(function, context, arguments, keywords)
    return _resolved[key]


_post_process = PostProcessor.run


def _post_process_briefly(processor: Any, *arguments: Any, **keywords: Any) -> None:
    """Variables' lifetimes matter to what Numba's own functions may do: count references, yield and hold closures."""
    code = processor.func_ir
    if code.func_id.modname.partition(".")[0] == "numba":
        _post_process(processor, *arguments, **keywords)
    else:
        code.blocks = canonicalize_cfg(code.blocks)


@contextlib.contextmanager
def _hurried() -> Iterator[None]:
    """Spare a third of the compiler's time. Its lock is held, so nobody else's code is compiled meanwhile.

    It would try every overload of an operator at each use, work out variables' lifetimes after many a step, and
    collect garbage among millions of live objects.
    """
    collecting, before = gc.isenabled(), (types.BaseFunction.get_call_type, PostProcessor.run)
    types.BaseFunction.get_call_type, PostProcessor.run = _resolve_once, _post_process_briefly
    gc.disable()
    try:
        yield
    finally:
        types.BaseFunction.get_call_type, PostProcessor.run = before
        if collecting:
            gc.enable()


# Kernels have no closures, `with` blocks, unrolled tuples or references to release, and the search for them is slow.
_NEEDLESS = {
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.WithLifting,
    untyped_passes.LiteralUnroll,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralPropagationSubPipelinePass,
    IRLegalization,
    NopythonRewrites,
}


class _PartCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [
            (BriefLowering if step is NativeLowering else step, title)
            for step, title in pipeline.passes
            if step not in _NEEDLESS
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
