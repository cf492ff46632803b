"""Compiling kernels in a fraction of stock Numba's time, by leaving out work that they do not need.

A first fit waits for the compiler, whose time follows the number of instructions and of passes over them. So:

- Indexing, variables and loops are written in fewer LLVM instructions, with the same meaning.
- A helper is not optimised or turned into machine code by itself. It is linked into each kernel that calls it, and the
  whole is optimised once.
- Passes that look for features that kernels never use are left out, and operators' types are remembered.
- A kernel that is loaded from the disk cache does not import the compiler at all.

`kernel`, `register` and `LightCache` are what `jit` calls. All this uses much of Numba that is not public, so `jit`
imports it only on the versions that it was tested with. Anything that compiles here must also compile, and give the
same results, with stock Numba.
"""

import contextlib
import functools
import gc
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from llvmlite.binding import Linkage
from numba import njit, types
from numba.core import cgutils, untyped_passes
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs, must_use_alloca
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags, compile_extra
from numba.core.compiler_machinery import register_pass
from numba.core.ir import Assign
from numba.core.lowering import Lower
from numba.core.postproc import PostProcessor
from numba.core.registry import cpu_target
from numba.core.transforms import canonicalize_cfg
from numba.core.typed_passes import IRLegalization, NativeLowering, NopythonRewrites
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numba.np.arrayobj import load_item, store_item

from stumpwise.runtime.cache import KernelCache
from stumpwise.runtime.struct import assembled, contiguous_array

_I64 = ir.IntType(64)
_PAIR = {"pair_first": 0, "pair_second": 1}  # the operations that unpack a loop's next value and whether there is one


# Lowering: from Numba's typed code to LLVM's instructions


def _plain_index(array: Any, index: Any) -> tuple[Any, ...] | None:
    """The index's types, if they are integers and then perhaps a slice with no step, into a contiguous array."""
    parts = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    if not (isinstance(array, types.Array) and array.layout == "C" and parts):
        return None
    sliced = isinstance(parts[-1], types.SliceType) and not parts[-1].has_step
    leading = parts[:-1] if sliced else parts
    return parts if all(isinstance(part, types.Integer) for part in leading) else None


class _PlainIndexing(Lower):
    """Indexes contiguous arrays in few instructions, with Python's meaning. Any other indexing is left to Numba.

    Numba's own indexing writes several times the instructions, and kernels are mostly indexing.
    """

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
            if offset:
                offset = builder.mul(offset, length)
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
        if not (parts := _plain_index(whole, self.typeof(index.name))):
            return super().lower_getitem(wanted, expression, variable, index, signature)
        data, shape = self._locate(variable, index, parts)
        if shape:
            view = contiguous_array(self.context, self.builder, kind, data, shape)
            return self.context.cast(self.builder, view, kind, wanted)
        return self.context.cast(self.builder, load_item(self.context, self.builder, whole, data), kind, wanted)

    def lower_setitem(self, variable: Any, index: Any, value: Any, signature: Any) -> Any:
        whole = self.typeof(variable.name)
        parts = _plain_index(whole, self.typeof(index.name))
        if not parts or len(parts) < whole.ndim or isinstance(parts[-1], types.SliceType):
            return super().lower_setitem(variable, index, value, signature)
        item = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), whole.dtype)
        return store_item(self.context, self.builder, whole, item, self._locate(variable, index, parts)[0])


class _Lower(_PlainIndexing):
    """Also writes variables, `range` loops and `len` in few instructions."""

    def init(self) -> None:
        super().init()
        self._stepless: set[str] = set()  # the variables that hold a range with no step

    def _find_singly_assigned_variable(self) -> None:
        """A variable that is set once, before every use, needs no place in memory.

        Numba sees that only within one block. This finds it across blocks, by which blocks dominate which.
        """
        places = defaultdict(list)
        for offset, block in self.blocks.items():
            for assignment in block.find_insts(Assign):
                places[assignment.target.name].append(offset)
        once = {name: offsets[0] for name, offsets in places.items() if len(offsets) == 1}
        dominators, in_memory = compute_cfg_from_blocks(self.blocks).dominators(), must_use_alloca(self.blocks)
        for offset, names in compute_use_defs(self.blocks).usemap.items():
            # Blocks are lowered in the order of their offsets.
            earlier = {other for other in dominators.get(offset, ()) if other < offset}
            in_memory |= {name for name in names if once.get(name) not in earlier}
        self._singly_assigned_vars = once.keys() - in_memory
        self._blk_local_varmap: dict[str, Any] = {}

    def alloca_lltype(self, name: str, kind: Any, datamodel: Any = None) -> Any:
        """Make room for a variable, without measuring it for a debugger."""
        return cgutils.alloca_once(self.builder, kind, name=name, zfill=False)

    def lower_assign(self, kind: Any, assignment: Any) -> Any:
        call, name = assignment.value, assignment.target.name
        stepless = self._calls(call, range) and len(call.args) < 3 and kind == types.range_state64_type
        if not (stepless and name in self._singly_assigned_vars):
            return super().lower_assign(kind, assignment)
        self._stepless.add(name)
        *start, stop = (self._cast_var(end, types.int64) for end in call.args)
        return self.record(kind, start=start[0] if start else _I64(0), stop=stop, step=_I64(1))

    def _calls(self, expression: Any, function: object) -> bool:
        plain = getattr(expression, "op", None) == "call" and not expression.vararg
        return plain and getattr(self.typeof(expression.func.name), "typing_key", None) is function

    def lower_expr(self, wanted: Any, expression: Any) -> Any:
        if expression.op in _PAIR:
            first = self.typeof(expression.value.name).first_type
            if first == types.int64:
                return self._pair_item(wanted, expression)
        elif expression.op == "getiter" and expression.value.name in self._stepless:
            return self._start_loop(wanted, self.loadvar(expression.value.name))
        elif expression.op == "iternext" and self.typeof(expression.value.name) == types.range_iter64_type:
            return self._next_turn(wanted, self.loadvar(expression.value.name))
        elif self._calls(expression, len):
            kind = self.typeof(expression.args[0].name)
            if isinstance(kind, types.Array) and kind.ndim:
                length = self.field(kind, self.loadvar(expression.args[0].name), "shape", 0)
                return self.context.cast(self.builder, length, types.intp, wanted)
        return super().lower_expr(wanted, expression)

    def _pair_item(self, wanted: Any, expression: Any) -> Any:
        pair, place = self.typeof(expression.value.name), _PAIR[expression.op]
        item = self.builder.extract_value(self.loadvar(expression.value.name), place)
        return self.context.cast(self.builder, item, (pair.first_type, pair.second_type)[place], wanted)

    def _start_loop(self, kind: Any, ends: Any) -> Any:
        """Numba's own iterator, with none of the division and branches that a step would need."""
        builder = self.builder
        start, stop = (self.field(types.range_state64_type, ends, name) for name in ("start", "stop"))
        value, count = (cgutils.alloca_once(builder, _I64, zfill=False) for _ in range(2))
        builder.store(start, value)
        length = builder.sub(stop, start)
        builder.store(builder.select(builder.icmp_signed(">", length, _I64(0)), length, _I64(0)), count)
        return self.record(kind, iter=value, stop=stop, step=_I64(1), count=count)

    def _next_turn(self, pair: Any, loop: Any) -> Any:
        builder = self.builder
        at, step, left = (self.field(types.range_iter64_type, loop, name) for name in ("iter", "step", "count"))
        value, count = builder.load(at), builder.load(left)
        valid = builder.icmp_signed(">", count, _I64(0))
        with builder.if_then(valid):
            builder.store(builder.sub(count, _I64(1), flags=["nsw"]), left)
            builder.store(builder.add(value, step), at)
        return self.record(pair, first=value, second=valid)


@register_pass(mutates_CFG=True, analysis_only=False)
class _BriefLowering(NativeLowering):
    _name = "stumpwise_lowering"
    lowering_class = _Lower


# Loading, linking and optimising


class LightCache(KernelCache):
    def _load(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import its whole compiler, for 0.3 s. Finished kernels need none of it."""
        return self._load_overload(sig, target_context)


class _Library(JITCodeLibrary):
    """Code whose functions are not optimised one by one as they are added."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_Library):
    """Code that only kernels call. Numba would copy it, optimise it and make machine code at every level of calls."""

    def finalize(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.weak_odr  # two helpers may each hold a copy of one of Numba's functions
        self._finalized = True


class _KernelLibrary(_Library):
    """A kernel's code, optimised once. Numba's two earlier rounds are there to prune reference counts."""

    _linking_libraries: list[Any]

    def finalize(self) -> None:
        needed = list(dict.fromkeys(self._linking_libraries))
        for library in needed:  # which grows meanwhile
            if isinstance(library, _HelperLibrary):
                self._final_module.link_in(library._final_module, preserve=True)
                needed += [other for other in dict.fromkeys(library._linking_libraries) if other not in needed]
        for function in self._final_module.functions:
            if function.linkage == Linkage.weak_odr:
                function.linkage = Linkage.internal
        self._linking_libraries = [library for library in needed if not isinstance(library, _HelperLibrary)]
        super().finalize()

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


# The compiler's pipeline

_resolve = types.BaseFunction.get_call_type
_resolved: dict[Any, Any] = {}


def _resolve_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """The type of a call, remembered for the next with the same argument types."""
    key = (function, tuple(arguments), tuple(dict(keywords).items()))
    if key not in _resolved:
        _resolved[key] = _resolve(function, context, arguments, keywords)
    return _resolved[key]


_post_process = PostProcessor.run


def _post_process_briefly(processor: Any, *arguments: Any, **keywords: Any) -> None:
    """Work out variables' lifetimes only in Numba's own functions, which may count references or yield."""
    code = processor.func_ir
    if code.func_id.modname.partition(".")[0] == "numba":
        _post_process(processor, *arguments, **keywords)
    else:
        code.blocks = canonicalize_cfg(code.blocks)


@contextlib.contextmanager
def _shortcuts() -> Iterator[None]:
    """Patch Numba while one kernel compiles, which spares a third of the time.

    Numba would try every overload of an operator at each use, work out variables' lifetimes after many a step, and
    collect garbage among millions of live objects. Its lock is held, so nobody else's code is compiled meanwhile.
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


class _HelperCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [
            (_BriefLowering if step is NativeLowering else step, title)
            for step, title in pipeline.passes
            if step not in _NEEDLESS
        ]
        pipeline.finalize()
        return [pipeline]


class _KernelCompiler(_HelperCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _shortcuts():
            return super().compile_extra(function)


# The decorators


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Stands in for `numba.njit`."""
    return njit(pipeline_class=_KernelCompiler, **options)(function)


def register(function: Callable[..., Any], **options: Any) -> None:
    """Stands in for `numba.extending.register_jitable`."""

    @functools.cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags, target = Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, {"nopython": True, "no_cpython_wrapper": True, **options})
        flags.no_compile = flags.no_rewrites = True
        library = _HelperLibrary(target.codegen(), function.__qualname__)
        result = compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library, _HelperCompiler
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
