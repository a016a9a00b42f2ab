"""hal's changes to numba's compiler: Python numbers stay weak, and every index is in range."""

import operator
from collections.abc import Iterator
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.compiler import Compiler, CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.ir_utils import build_definitions
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.np.arrayobj import load_item, make_array_flat_cls, store_item

from hal.kernels.jit.fingerprint import CHECKED_TWIN
from hal.kernels.jit.intrinsics import item_pointer, weaken
from hal.kernels.jit.ranges import Analysis, Claim, UnboundedError

CLAIMS, FROZEN = "hal claims", "hal frozen values"  # in the metadata of a result
# An integer exponent is left alone: numba multiplies it out and keeps the base's precision.
_NOT_WEAKENED = (operator.contains, operator.is_, operator.is_not)
_POWERS = (operator.pow, operator.ipow)
_READS, _WRITES = ("getitem", "static_getitem"), (ir.SetItem, ir.StaticSetItem)


class Origins:
    """Tells where the values of one function come from."""

    def __init__(self, function: Any) -> None:
        self._definitions = build_definitions(function.blocks)

    def _source(self, value: Any) -> Any:
        while isinstance(value, ir.Var) and len(self._definitions[value.name]) == 1:
            value = self._definitions[value.name][0]
        return value

    def frozen(self, value: Any) -> Any:
        """Return the constant or global that a value is, or None."""
        source = self._source(value)
        if getattr(source, "op", None) == "getattr":  # such as math.pi
            return getattr(self.frozen(source.value), "__dict__", {}).get(source.attr)
        return source.value if isinstance(source, ir.Const | ir.Global | ir.FreeVar) else None

    def python_type(self, value: Any) -> type | None:
        """Return the class of a constant Python number, or of arithmetic on them."""
        source = self._source(value)
        if getattr(source, "op", None) in ("binop", "unary"):
            kinds = {self.python_type(operand) for operand in source.list_vars()}
            if None in kinds:
                return None
            return int if kinds == {int} and source.fn is not operator.truediv else float
        kind = type(self.frozen(value))
        return kind if kind in (int, float, complex) else None


class RewritingPass(FunctionPass):
    """A pass over each block. It has no state: numba keeps one object, and may reenter it."""

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        origins = Origins(function)
        for block in function.blocks.values():
            self._rewrite(state, block, origins)
        function._definitions = build_definitions(function.blocks)
        return True

    def _rewrite(self, state: Any, block: Any, origins: Origins) -> None:
        raise NotImplementedError


class CheckedHelpers(RewritingPass):
    """Has numba.njit functions check their indices too, and keeps all frozen values alive.

    numba puts the address of a large global array into the code, and takes no reference.
    """

    _name = "hal_checked_helpers"

    def _rewrite(self, state: Any, block: Any, origins: Origins) -> None:
        for statement in block.find_insts(ir.Assign):
            value = origins.frozen(statement.value)
            state.metadata.setdefault(FROZEN, []).append(value)
            if state.flags.boundscheck and _leaves_checks_open(value):
                statement.value = ir.Global(value.__name__, _checked_twin(value), statement.loc)


def _leaves_checks_open(value: Any) -> bool:
    return (
        type(value) is CPUDispatcher
        and value.targetoptions.get("boundscheck") is None
        and value._compiler.pipeline_class is Compiler
    )


def _checked_twin(helper: Any) -> object:
    if CHECKED_TWIN not in vars(helper):
        options = helper.targetoptions | {"boundscheck": True}
        twin = CPUDispatcher(helper.py_func, helper.locals, options, HelperPipeline)
        setattr(helper, CHECKED_TWIN, twin)
        if not helper._can_compile:
            for signature in helper.nopython_signatures:
                twin.compile(signature)
            twin.disable_compile()
    return getattr(helper, CHECKED_TWIN)


class WeakNumbers(RewritingPass):
    """Makes `x / 3` a float32 where x is one, as in NumPy."""

    _name = "hal_weak_numbers"

    def _rewrite(self, state: Any, block: Any, origins: Origins) -> None:
        block.body = [
            new for old in block.body for new in (*self._prepare(old, block, origins), old)
        ]

    def _prepare(self, statement: Any, block: Any, origins: Origins) -> Iterator[Any]:
        """Yield what must come before a statement, and point the statement at it."""
        expression: Any = statement.value if isinstance(statement, ir.Assign) else None
        kind = getattr(expression, "op", None)
        if kind in ("binop", "inplace_binop") and expression.fn not in _NOT_WEAKENED:
            operands = [expression.lhs, expression.rhs]
        elif kind == "call" and any(origins.frozen(expression.func) is f for f in (min, max)):
            operands = list(expression.args)
        else:
            return
        weak = [origins.python_type(operand) for operand in operands]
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


class CheckedLower(Lower):
    """Adds the checks that numba leaves out of `array.flat[index]`."""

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


class CheckedLowering(NativeLowering):
    """The pass that uses CheckedLower."""

    _name = "hal_checked_lowering"
    lowering_class = CheckedLower


class UncheckedLowering(NativeLowering):
    """The pass that uses UncheckedLower."""

    _name = "hal_unchecked_lowering"
    lowering_class = UncheckedLower


register_pass(mutates_CFG=False, analysis_only=False)(CheckedHelpers)
register_pass(mutates_CFG=False, analysis_only=False)(WeakNumbers)
register_pass(mutates_CFG=True, analysis_only=False)(CheckedLowering)
register_pass(mutates_CFG=True, analysis_only=False)(UncheckedLowering)


class HelperPipeline(CompilerBase):
    """Compiles a numba.njit function by numba's own rules for numbers."""

    before_typing: tuple[type, ...] = (CheckedHelpers,)
    lowering: type = CheckedLowering

    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes: list[tuple[type, str]] = []
        for step, description in manager.passes:
            if step is NopythonTypeInference:
                passes += [(each, each.__name__) for each in self.before_typing]
            passes.append((self.lowering if step is NativeLowering else step, description))
        manager.passes = passes
        manager.finalize()
        return [manager]


class Pipeline(HelperPipeline):
    """Compiles a function with every check that its flags ask for."""

    before_typing = (CheckedHelpers, WeakNumbers)


class UncheckedPipeline(Pipeline):
    """Compiles a function that may be called only where its claims hold."""

    lowering = UncheckedLowering
