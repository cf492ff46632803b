"""Variables and loops in few instructions. The time that a kernel takes to compile follows their number."""

from collections import defaultdict
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs, must_use_alloca
from numba.core.compiler_machinery import register_pass
from numba.core.ir import Assign
from numba.core.typed_passes import NativeLowering

from stumpwise.runtime.indexing import PlainIndexing

_I64 = ir.IntType(64)
_PAIR = {"pair_first": 0, "pair_second": 1}


class _Lower(PlainIndexing):
    def init(self) -> None:
        super().init()
        self._rising: set[str] = set()  # the variables that hold a range with no step

    def _find_singly_assigned_variable(self) -> None:
        """A variable that is set once, before every use, needs no place in memory. Numba sees that within a block."""
        places = defaultdict(list)
        for offset, block in self.blocks.items():
            for assignment in block.find_insts(Assign):
                places[assignment.target.name].append(offset)
        once = {name: offsets[0] for name, offsets in places.items() if len(offsets) == 1}
        dominators, unsettled = compute_cfg_from_blocks(self.blocks).dominators(), must_use_alloca(self.blocks)
        for offset, names in compute_use_defs(self.blocks).usemap.items():
            # Blocks are lowered in the order of their offsets.
            earlier = {other for other in dominators.get(offset, ()) if other < offset}
            unsettled |= {name for name in names if once.get(name) not in earlier}
        self._singly_assigned_vars = once.keys() - unsettled
        self._blk_local_varmap: dict[str, Any] = {}

    def alloca_lltype(self, name: str, kind: Any, datamodel: Any = None) -> Any:
        """Without measuring each variable for a debugger."""
        return cgutils.alloca_once(self.builder, kind, name=name, zfill=False)

    def lower_assign(self, kind: Any, assignment: Any) -> Any:
        call, name = assignment.value, assignment.target.name
        stepless = self._calls(call, range) and len(call.args) < 3 and kind == types.range_state64_type
        if not (stepless and name in self._singly_assigned_vars):
            return super().lower_assign(kind, assignment)
        self._rising.add(name)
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
        elif expression.op == "getiter" and expression.value.name in self._rising:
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
class BriefLowering(NativeLowering):
    _name = "stumpwise_lowering"
    lowering_class = _Lower
