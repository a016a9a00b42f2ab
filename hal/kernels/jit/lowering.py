"""hal's changes to how numba emits code: its own arithmetic, and every index in range."""

import operator
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, ir, types
from numba.core.errors import TypingError
from numba.core.lowering import Lower
from numba.np.arrayobj import load_item, make_array_flat_cls, store_item

from hal.kernels.jit.arithmetic import may_overflow
from hal.kernels.jit.failures import I8, I32, I64
from hal.kernels.jit.intrinsics import item_pointer
from hal.kernels.jit.kinds import dtype_of
from hal.kernels.jit.linker import STACK_END
from hal.kernels.jit.ranges import Analysis, Claim, UnboundedError
from hal.kernels.jit.steps import CONVERT, Step, StepType

CLAIMS = "hal claims"  # in the metadata of a result
_READS, _WRITES = ("getitem", "static_getitem"), (ir.SetItem, ir.StaticSetItem)
_STACK_RESERVE = 64 << 10  # bytes that a recursion leaves for its last frame, and what that calls


class CheckedLower(Lower):
    """Emits steps, and checks what numba does not: `array.flat[index]`, and room on the stack."""

    def lower_call(self, resty: Any, expr: Any) -> Any:
        callee = self.typeof(expr.func.name)
        if isinstance(callee, types.RecursiveCall):
            self._require_stack()
        if not isinstance(callee, StepType):
            return super().lower_call(resty, expr)
        signature = self.fndesc.calltypes[expr]
        values = self.fold_call_args(callee, signature, expr.args, None, ())
        step = self._choose_step(callee.step, expr.args)
        result = step.emit(self.context, self.builder, values, self.loc)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def _require_stack(self) -> None:
        builder, declare = self.builder, cgutils.get_or_insert_function
        end = declare(builder.module, llvm.FunctionType(I64, []), STACK_END)
        end.attributes.add("readnone")  # so that a function asks only once
        frame = declare(
            builder.module, llvm.FunctionType(I8.as_pointer(), [I32]), "llvm.frameaddress.p0"
        )
        here = builder.ptrtoint(builder.call(frame, [I32(0)]), I64)
        room = builder.sub(here, builder.call(end, []))
        with builder.if_then(builder.icmp_unsigned("<", room, I64(_STACK_RESERVE)), likely=False):
            self.return_exception(RecursionError, ("the stack is full",), self.loc)

    def _choose_step(self, step: Step, operands: Any) -> Step:
        return step

    def _flat_place(self, flat: Any, access: Any) -> list[Any] | None:
        """Return the iterator and the checked index, if the access is to one."""
        kind, context, builder = self.typeof(flat.name), self.context, self.builder
        if not (isinstance(kind, types.NumpyFlatType) and context.enable_boundscheck):
            return None
        iterator, given = self.loadvar(flat.name), _index_of(access)
        fields = make_array_flat_cls(kind)(context, builder, value=iterator)
        size = context.make_array(kind.array_type)(context, builder, fields.array).nitems
        index = context.cast(builder, self.loadvar(given.name), self.typeof(given.name), types.intp)
        index = builder.select(cgutils.is_neg_int(builder, index), builder.add(index, size), index)
        cgutils.do_boundscheck(context, builder, index, size)
        return [iterator, index]

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        place = expr.op in _READS and self._flat_place(expr.value, expr)
        if not place:
            return super().lower_expr(resty, expr)
        signature = resty(self.typeof(expr.value.name), types.intp)
        return self.context.get_function(operator.getitem, signature)(self.builder, place)

    def lower_inst(self, inst: Any) -> None:
        kind = self.typeof(inst.target.name) if isinstance(inst, _WRITES) else None
        if isinstance(kind, types.NumpyFlatType):
            if not kind.array_type.mutable:
                raise TypingError("setitem on a readonly array", inst.loc)
            if place := self._flat_place(inst.target, inst):
                value = self.loadvar(inst.value.name), self.typeof(inst.value.name)
                place.append(self.context.cast(self.builder, *value, kind.dtype))
                signature = types.none(kind, types.intp, kind.dtype)
                self.context.get_function(operator.setitem, signature)(self.builder, place)
                return
        super().lower_inst(inst)


def _index_of(access: Any) -> Any:
    return access.index if isinstance(access.index, ir.Var) else access.index_var


class UncheckedLower(CheckedLower):
    """Leaves out the checks that claims can stand for, and lists those claims."""

    def pre_lower(self) -> None:
        super().pre_lower()
        self._analysis = Analysis(self.func_ir, self.fndesc.typemap)
        self._labels = {id(block): label for label, block in self.blocks.items()}
        self._claims: dict[Claim, None] = self.metadata.setdefault(CLAIMS, {})

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        self._label = self._labels[id(block)]

    def _choose_step(self, step: Step, operands: Any) -> Step:
        """Leave out the check that a Python int fits, if a claim can stand for it."""
        if step.operation.function != CONVERT.function or not step.operation.is_exact:
            return step
        try:
            claim = self._analysis.conversion_claim(self._label, step, operands[0])
        except UnboundedError:
            return step
        if may_overflow(step.operands[0], dtype_of(step.result)):
            self._claims[claim] = None
        return step._replace(operation=CONVERT)

    def _claim(self, array: Any, access: Any) -> Any:
        """Return the address of a bounded access, or None."""
        index = _index_of(access)
        try:
            claims = index and self._analysis.claims(self._label, array, index)
        except UnboundedError:
            return None
        if not claims:
            return None
        self._claims.update(dict.fromkeys(claims))
        kinds = self.typeof(array.name), self.typeof(index.name)
        values = self.loadvar(array.name), self.loadvar(index.name)
        return item_pointer(self.context, self.builder, kinds, *values, False)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        pointer = self._claim(expr.value, expr) if expr.op in _READS else None
        if pointer is None:
            return super().lower_expr(resty, expr)
        array = self.typeof(expr.value.name)
        item = load_item(self.context, self.builder, array, pointer)
        return self.context.cast(self.builder, item, array.dtype, resty)

    def lower_inst(self, inst: Any) -> None:
        pointer = None
        if isinstance(inst, _WRITES):
            kind = self.typeof(inst.value.name)
            if isinstance(kind, types.Number | types.Boolean):
                pointer = self._claim(inst.target, inst)
        if pointer is None:
            super().lower_inst(inst)
            return
        array = self.typeof(inst.target.name)
        item = self.context.cast(self.builder, self.loadvar(inst.value.name), kind, array.dtype)
        store_item(self.context, self.builder, array, item, pointer)
