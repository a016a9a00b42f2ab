"""Writes what was inferred into numba's IR, as explicit conversions and calls of steps."""

from typing import Any

import numpy as np
from numba.core import ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.ir_utils import build_definitions

from hal.kernels.jit.arithmetic import Operation, may_overflow
from hal.kernels.jit.inference import Inference
from hal.kernels.jit.kinds import (
    MERGED,
    UINT64,
    Weak,
    dtype_of,
    fits,
    is_number,
    is_tuple,
    kind_of,
    variable,
)
from hal.kernels.jit.rules import Plan
from hal.kernels.jit.steps import CONVERT, make_step

_OPERANDS = {  # the fields of an expression that hold them
    "binop": ("lhs", "rhs"),
    "inplace_binop": ("lhs", "rhs"),
    "unary": ("value",),
    "getiter": ("value",),
    "getitem": ("value", "index"),
}


def _number(value: Any, dtype: Any, wraps: bool) -> Any:
    """Return a constant as the NumPy scalar that numba compiles for a dtype."""
    if not fits(value, dtype):
        if not wraps:
            raise OverflowError(f"Python integer {value} out of bounds for {dtype}")
        return np.uint64(value % 2**64).astype(dtype)
    with np.errstate(all="ignore"):
        number = dtype.type(value)
    return np.float32(number) if dtype.char == "e" else number


def _differ_in_numbers(source: Any, target: Any) -> bool:
    if is_tuple(source) and is_tuple(target):
        return any(map(_differ_in_numbers, source, target))
    if not (is_number(source) and is_number(target)) or isinstance(target, types.Optional):
        return False
    is_constant = getattr(source, "value", None) is not None
    return is_constant or isinstance(source, types.Optional) or dtype_of(source) != dtype_of(target)


class Rewriter:
    """Rewrites one function, which is in SSA form."""

    def __init__(self, function: Any, inference: Inference) -> None:
        self._function, self._inference = function, inference
        self._kinds = {name: each.type for name, each in inference.typevars.items()}
        self._body: list[Any] = []  # of the block being written
        self._is_certain = False  # whether every call runs that block, so an error need not wait

    def settle(self, position: int) -> Any:
        """Give an argument that is a Python int the one type that it is ever converted to.

        The caller then converts it, once, and it need not fit in 64 bits. Return the type or None.
        """
        statements = [each for block in self._function.blocks.values() for each in block.body]
        (name,) = (
            each.target.name
            for each in statements
            if isinstance(each, ir.Assign)
            and isinstance(each.value, ir.Arg)
            and each.value.index == position
        )
        targets = set()
        for statement in statements:
            is_assignment = isinstance(statement, ir.Assign)
            if is_assignment and statement.target.name == name:
                continue
            if any(each.name == name for each in statement.list_vars()):
                found = self._inference.plans.get(statement.target.name) if is_assignment else None
                operands = _operands(statement.value) if found else []
                if not found or found.wraps or len(operands) != len(found.inputs):
                    return None
                pairs = zip(operands, found.inputs, strict=True)
                targets |= {kind for operand, kind in pairs if operand.name == name}
        if len(targets) != 1 or not isinstance(target := targets.pop(), types.Number):
            return None
        self._kinds[name] = target
        return target

    def run(self) -> None:
        """Rewrite every block."""
        blocks, returned = self._function.blocks, self._inference.returned()
        backbone = compute_cfg_from_blocks(blocks).backbone()
        for label, block in blocks.items():
            self._scope, self._body = block.scope, []
            self._is_certain = label in backbone
            for statement in block.body:
                self._place = statement.loc
                if isinstance(statement, ir.Assign):
                    self._rewrite_assignment(statement, returned)
                elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
                    self._rewrite_store(statement)
                self._body.append(statement)
            block.body = self._body
        self._is_certain = False
        for label, block in list(blocks.items()):
            self._convert_on_entry(label, block)
        self._function._definitions = build_definitions(blocks)

    def _assign(self, value: Any, kind: Any = None) -> Any:
        target = self._scope.make_temp(self._place)
        self._body.append(ir.Assign(value, target, self._place))
        self._kinds[target.name] = kind
        return target

    def _call(self, callee: Any, operands: list[Any], keywords: Any = ()) -> Any:
        function = self._assign(ir.Global("<hal>", callee, self._place))
        return ir.Expr.call(function, operands, keywords, self._place)

    def _convert(self, operand: Any, target: Any, wraps: bool = False) -> Any:
        """Return a variable of type `target`, or the same one if there is nothing to convert."""
        source = self._kinds.get(operand.name)
        if isinstance(target, Weak) and target.value is not None:
            source, target = target, variable(target)
        if target == MERGED and source == types.uint64:
            source = Weak(UINT64)  # so that one past 63 bits is an error
        if not _differ_in_numbers(source, target):
            return operand
        value = getattr(source, "value", None)
        is_decided = self._is_certain or wraps or getattr(source, "is_huge", False)
        if value is not None and (is_decided or fits(value, dtype_of(target))):
            number = _number(value, dtype_of(target), wraps)
            return self._assign(ir.Global("<constant>", number, self._place), target)
        step = make_step(CONVERT._replace(is_exact=not wraps), [source], target)
        return self._assign(self._call(step, [operand]), target)

    def _rewrite_assignment(self, statement: Any, returned: Any) -> None:
        value, kind = statement.value, self._kinds.get(statement.target.name)
        found = self._inference.plans.get(statement.target.name)
        if getattr(kind, "is_huge", False) and getattr(value, "op", None) not in ("phi", "cast"):
            statement.value = ir.Const(None, self._place)  # each use has a constant of its own
            return
        if getattr(value, "op", None) == "cast":  # of what is returned
            value.value = self._convert(value.value, returned)
        elif found is not None:
            statement.value = self._follow(value, found)
            if _differ_in_numbers(variable(found.result), kind):  # it was widened along the way
                statement.value = self._convert(self._assign(statement.value, found.result), kind)

    def _follow(self, expression: Any, found: Plan) -> Any:
        """Return the expression that carries out a plan."""
        if getattr(found.result, "value", None) is not None:
            return ir.Const(None if found.result.is_huge else found.result.value, self._place)
        if expression.op == "static_getitem" or expression.op == "iternext":
            return expression
        if expression.op == "call" and expression.vararg is not None:
            items = list(enumerate(self._kinds[expression.vararg.name]))
            if found.callee is None and [kind for _, kind in items] == found.inputs[-len(items) :]:
                return expression
            expression.args = [*expression.args] + [
                self._assign(ir.Expr.static_getitem(expression.vararg, k, None, self._place), kind)
                for k, kind in items
            ]
            expression.vararg = None
        operands = [
            # numba needs to see its own constants, for instance as the index of a tuple.
            operand
            if found.callee is None and kind == self._kinds.get(operand.name)
            else self._convert(operand, kind, found.wraps)
            for operand, kind in zip(_operands(expression), found.inputs, strict=True)
        ]
        if isinstance(found.callee, Operation):
            return self._call(make_step(found.callee, found.inputs, found.result), operands)
        names = found.keywords
        count = len(operands) - len(names)
        operands, keywords = operands[:count], list(zip(names, operands[count:], strict=True))
        if found.callee is not None:
            return self._call(found.callee, operands, keywords)
        if expression.op == "call":
            expression.args, expression.kws = operands, keywords
        else:
            for field, operand in zip(_OPERANDS[expression.op], operands, strict=True):
                setattr(expression, field, operand)
        return expression

    def _rewrite_store(self, statement: Any) -> None:
        array, kind = self._kinds.get(statement.target.name), self._kinds.get(statement.value.name)
        array = array.array_type if isinstance(array, types.NumpyFlatType) else array
        if isinstance(array, types.Array) and is_number(array.dtype) and is_number(kind):
            dtype = dtype_of(array)
            truncates = dtype_of(kind).kind == "f" and dtype.kind in "iu"
            if truncates or may_overflow(kind, dtype) or getattr(kind, "is_huge", False):
                statement.value = self._convert(statement.value, kind_of(dtype))

    def _convert_on_entry(self, label: int, block: Any) -> None:
        """Convert the values that meet in a block, each only on the path that brings it."""
        blocks = self._function.blocks
        meetings = [
            each for each in block.find_insts(ir.Assign) if getattr(each.value, "op", None) == "phi"
        ]
        for source in sorted({each for phi in meetings for each in phi.value.incoming_blocks}):
            self._body = []
            for phi in meetings:
                self._place, values = phi.loc, phi.value.incoming_values
                for position, origin in enumerate(phi.value.incoming_blocks):
                    if origin == source and isinstance(values[position], ir.Var):
                        kind = self._kinds.get(phi.target.name)
                        values[position] = self._convert(values[position], kind)
            if not self._body:
                continue
            end = blocks[source].terminator
            if isinstance(end, ir.Jump):
                blocks[source].body[-1:-1] = self._body
                continue
            between = max(blocks) + 1
            blocks[between] = ir.Block(self._scope, self._place)
            blocks[between].body = [*self._body, ir.Jump(label, self._place)]
            targets = [between if each == label else each for each in (end.truebr, end.falsebr)]
            blocks[source].body[-1] = ir.Branch(end.cond, *targets, end.loc)
            for phi in meetings:
                origins = phi.value.incoming_blocks
                origins[:] = [between if each == source else each for each in origins]


def _operands(expression: Any) -> list[Any]:
    if expression.op == "call":
        return [*expression.args, *(value for _, value in expression.kws)]
    return [getattr(expression, field) for field in _OPERANDS.get(expression.op, ())]
