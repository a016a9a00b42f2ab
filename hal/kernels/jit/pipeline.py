"""hal's changes to numba's compiler: Python numbers stay weak, and bounded accesses go unchecked."""

import operator
from collections.abc import Iterator
from typing import Any

from numba.core import ir, types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.ir_utils import build_definitions
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.np.arrayobj import load_item, store_item

from hal.kernels.jit.intrinsics import item_pointer, weaken
from hal.kernels.jit.ranges import Analysis, Claim, UnboundedError

CLAIMS = "hal claims"  # in the metadata of a result
# An integer exponent is left alone: numba multiplies it out and keeps the base's precision.
_NOT_WEAKENED = (operator.contains, operator.is_, operator.is_not)
_POWERS = (operator.pow, operator.ipow)


class WeakNumbers(FunctionPass):
    """Makes `x / 3` a float32 where x is one, as in NumPy."""

    _name = "hal_weak_numbers"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        self._definitions = build_definitions(function.blocks)
        for block in function.blocks.values():
            block.body = [new for old in block.body for new in (*self._prepare(old, block), old)]
        function._definitions = build_definitions(function.blocks)
        return True

    def _source(self, value: Any) -> Any:
        while isinstance(value, ir.Var) and len(self._definitions[value.name]) == 1:
            value = self._definitions[value.name][0]
        return value

    def _global(self, value: Any) -> Any:
        source = self._source(value)
        if getattr(source, "op", None) == "getattr":  # such as math.pi
            return getattr(self._global(source.value), "__dict__", {}).get(source.attr)
        return source.value if isinstance(source, ir.Const | ir.Global | ir.FreeVar) else None

    def _python_type(self, value: Any) -> type | None:
        """Return the class of a constant Python number, or of arithmetic on them."""
        source = self._source(value)
        if getattr(source, "op", None) in ("binop", "unary"):
            kinds = {self._python_type(operand) for operand in source.list_vars()}
            if None in kinds:
                return None
            return int if kinds == {int} and source.fn is not operator.truediv else float
        kind = type(self._global(value))
        return kind if kind in (int, float, complex) else None

    def _prepare(self, statement: Any, block: Any) -> Iterator[Any]:
        """Yield what must come before a statement, and point the statement at it."""
        expression: Any = statement.value if isinstance(statement, ir.Assign) else None
        kind = getattr(expression, "op", None)
        if kind in ("binop", "inplace_binop") and expression.fn not in _NOT_WEAKENED:
            operands = [expression.lhs, expression.rhs]
        elif kind == "call" and any(self._global(expression.func) is f for f in (min, max)):
            operands = list(expression.args)
        else:
            return
        weak = [self._python_type(operand) for operand in operands]
        if len(weak) != 2 or weak.count(None) != 1:
            return
        if kind != "call" and expression.fn in _POWERS and weak[1] is int:
            return
        side, place = int(weak[0] is None), statement.loc
        function, number = (block.scope.make_temp(place) for _ in range(2))
        yield ir.Assign(ir.Global("weaken", weaken, place), function, place)
        call = ir.Expr.call(function, [operands[side], operands[1 - side]], (), place)
        yield ir.Assign(call, number, place)
        operands[side] = number
        if kind == "call":
            expression.args = operands
        else:
            expression.lhs, expression.rhs = operands


class UncheckedLower(Lower):
    """Leaves out the checks that claims can stand for, and lists those claims."""

    def pre_lower(self) -> None:
        super().pre_lower()
        self._analysis = Analysis(self.func_ir, self.fndesc.typemap)
        self._labels = {id(block): label for label, block in self.blocks.items()}
        self._claims: dict[Claim, None] = self.metadata.setdefault(CLAIMS, {})

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        self._label = self._labels[id(block)]

    def _claim(self, array: Any, access: Any) -> Any:
        """Return the address of a bounded access, or None."""
        index = access.index if isinstance(access.index, ir.Var) else access.index_var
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
        pointer = (
            self._claim(expr.value, expr) if expr.op in ("getitem", "static_getitem") else None
        )
        if pointer is None:
            return super().lower_expr(resty, expr)
        array = self.typeof(expr.value.name)
        item = load_item(self.context, self.builder, array, pointer)
        return self.context.cast(self.builder, item, array.dtype, resty)

    def lower_inst(self, inst: Any) -> None:
        pointer = None
        if isinstance(inst, ir.SetItem | ir.StaticSetItem):
            kind, target = self.typeof(inst.value.name), self.typeof(inst.target.name)
            if isinstance(target, types.NumpyFlatType) and not target.array_type.mutable:
                raise TypingError("setitem on a readonly array", inst.loc)  # numba lets this by
            if isinstance(kind, types.Number | types.Boolean):
                pointer = self._claim(inst.target, inst)
        if pointer is None:
            super().lower_inst(inst)
            return
        array = self.typeof(inst.target.name)
        item = self.context.cast(self.builder, self.loadvar(inst.value.name), kind, array.dtype)
        store_item(self.context, self.builder, array, item, pointer)


class UncheckedLowering(NativeLowering):
    """The pass that uses UncheckedLower."""

    _name = "hal_unchecked_lowering"
    lowering_class = UncheckedLower


register_pass(mutates_CFG=False, analysis_only=False)(WeakNumbers)
register_pass(mutates_CFG=True, analysis_only=False)(UncheckedLowering)


class Pipeline(CompilerBase):
    """Compiles a function with every check that its flags ask for."""

    lowering: type = NativeLowering

    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes: list[tuple[type, str]] = []
        for step, description in manager.passes:
            if step is NopythonTypeInference:
                passes.append((WeakNumbers, "keep Python numbers weak"))
            passes.append((self.lowering if step is NativeLowering else step, description))
        manager.passes = passes
        manager.finalize()
        return [manager]


class UncheckedPipeline(Pipeline):
    """Compiles a function that may be called only where its claims hold."""

    lowering = UncheckedLowering
