"""Finds the array accesses whose indices can be bounded before a kernel's loop starts.

An index is bounded if it is built from integer arguments, constants, array extents and `range`
variables. One test of those bounds then stands for the checks of a whole row of items, and the loop
that is left has no exits, so it can be vectorized.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as llvm
from numba.core import ir, types
from numba.core.analysis import compute_cfg_from_blocks

from hal.kernels.jit.failures import I64
from hal.kernels.jit.steps import Step

# ("argument", k), ("constant", value), ("extent", k, axis), ("range", start, stop), or an operator
# and two terms. ("within", term, least, greatest) is a term that holds only between those limits.
type Term = tuple[Any, ...]
type Interval = tuple[Any, Any]  # LLVM values: the least and the greatest

_ZERO: Term = ("constant", 0)
_OPERATORS: dict[object, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    "min": "min",
    "max": "max",
}


class Claim(NamedTuple):
    """That an index lies within one axis of an array argument, or only that a term holds."""

    term: Term
    argument: int | None = None
    axis: int = 0


class UnboundedError(Exception):
    """A value depends on something that is not known before the loop."""


def _within(term: Term, kind: Any) -> Term:
    return (
        term if kind == types.int64 else ("within", term, kind.minval, min(kind.maxval, 2**63 - 1))
    )


class Analysis:
    """Reads the typed IR of one function."""

    def __init__(self, function: Any, typemap: dict[str, Any]) -> None:
        self._types = typemap
        self._dominators = compute_cfg_from_blocks(function.blocks).dominators()
        self._definitions = defaultdict(list)
        self._block = 0
        for label, block in function.blocks.items():
            for statement in block.find_insts(ir.Assign):
                self._definitions[statement.target.name].append((label, statement.value))

    def claims(self, block: int, array: Any, index: Any) -> list[Claim]:
        """Return what must hold for `array[index]`, one item, to need no check."""
        self._block = block
        argument = self._array(array)
        source = self._source(index)
        if isinstance(source, ir.Const) and isinstance(source.value, tuple):
            terms = [self._constant(value) for value in source.value]
        elif getattr(source, "op", None) == "build_tuple":
            terms = [self._term(item) for item in source.items]
        else:
            terms = [self._term(index)]
        if len(terms) != self._types[array.name].ndim:
            raise UnboundedError
        if any(term[0] == "constant" and term[1] < 0 for term in terms):  # counts from the end
            raise UnboundedError
        return [Claim(term, argument, axis) for axis, term in enumerate(terms)]

    def conversion_claim(self, block: int, step: Step, operand: Any) -> Claim:
        """Return what must hold for a Python int to fit the type that a step converts it to."""
        self._block = block
        if not isinstance(step.result, types.Integer):
            raise UnboundedError
        return Claim(_within(self._term(operand), step.result))

    def _source(self, value: Any) -> Any:
        """Follow a variable to the one expression that is sure to have set it."""
        while isinstance(value, ir.Var):
            definitions = self._definitions[value.name]
            if len(definitions) != 1 or definitions[0][0] not in self._dominators[self._block]:
                raise UnboundedError
            value = definitions[0][1]
        return value

    def _expression(self, value: Any, *kinds: str) -> Any:
        source = self._source(value)
        if getattr(source, "op", None) not in kinds:
            raise UnboundedError
        return source

    def _array(self, value: Any) -> int:
        source = self._source(value)
        if not (isinstance(source, ir.Arg) and isinstance(self._types[value.name], types.Array)):
            raise UnboundedError
        return int(source.index)

    def _callee(self, call: Any) -> object:
        source = self._source(call.func)
        if call.kws or call.vararg or not isinstance(source, ir.Global | ir.FreeVar):
            raise UnboundedError
        return source.value

    @staticmethod
    def _constant(value: object) -> Term:
        if not isinstance(value, int | np.integer) or isinstance(value, bool):
            raise UnboundedError
        return ("constant", int(value))

    def _term(self, value: Any) -> Term:
        kind = types.unliteral(self._types[value.name])
        if not isinstance(kind, types.Integer) or kind == types.uint64:
            raise UnboundedError
        source = self._source(value)
        if isinstance(source, ir.Arg):
            return ("argument", source.index)
        if isinstance(source, ir.Const | ir.Global | ir.FreeVar):
            return self._constant(source.value)
        match getattr(source, "op", None):
            case "getattr" if source.attr == "size":
                argument = self._array(source.value)
                axes = range(self._types[source.value.name].ndim)
                extents: list[Term] = [("extent", argument, axis) for axis in axes]
                one: Term = ("constant", 1)
                return reduce(lambda size, extent: ("mul", size, extent), extents, one)
            case "static_getitem" if isinstance(source.index, int):
                shape = self._expression(source.value, "getattr", "exhaust_iter")
                if shape.op == "exhaust_iter":
                    shape = self._expression(shape.value, "getattr")
                if shape.attr == "shape":
                    return ("extent", self._array(shape.value), source.index)
            case "pair_first":
                return self._range_term(source)
            case "call":
                callee = self._callee(source)
                if isinstance(callee, Step):
                    # Narrow arithmetic could wrap where the bounds, which have 64 bits, do not.
                    return _within(self._step_term(callee, source.args), kind)
                if callee is len:
                    return ("extent", self._array(source.args[0]), 0)
        raise UnboundedError

    def _step_term(self, step: Step, operands: Sequence[Any]) -> Term:
        function = step.operation.function
        if function in ("convert", "identity", np.positive):
            return self._term(operands[0])
        if function is np.negative:
            return ("sub", _ZERO, self._term(operands[0]))
        if function not in _OPERATORS or step.operation.stored is not None:
            raise UnboundedError
        return (_OPERATORS[function], *map(self._term, operands))

    def _range_term(self, item: Any) -> Term:
        iterator = self._expression(self._expression(item.value, "iternext").value, "getiter")
        call = self._expression(iterator.value, "call")
        if self._callee(call) is not range:
            raise UnboundedError
        limits = [self._term(argument) for argument in call.args]
        if len(limits) == 3 and not (limits[2][0] == "constant" and limits[2][1] > 0):
            raise UnboundedError
        return ("range", _ZERO, *limits) if len(limits) == 1 else ("range", *limits[:2])


class Guard:
    """Emits the test that some claims hold while each argument stays in its interval."""

    def __init__(
        self,
        builder: Any,
        interval_of: Callable[[int], Interval],
        extent: Callable[[int, int], Any],
    ) -> None:
        self._builder = builder
        self._interval_of = interval_of
        self._extent = extent
        self._holds = llvm.IntType(1)(1)
        self._known: dict[Term, Interval] = {}

    def test(self, claims: Sequence[Claim]) -> Any:
        """Return an LLVM truth value."""
        for term, argument, axis in claims:
            least, greatest = self._bound(term)
            if argument is not None:
                self._require(">=", least, I64(0))
                self._require("<", greatest, self._extent(argument, axis))
        return self._holds

    def _require(self, relation: str, left: Any, right: Any) -> None:
        builder = self._builder
        self._holds = builder.and_(self._holds, builder.icmp_signed(relation, left, right))

    def _exact(self, name: str, left: Any, right: Any) -> Any:
        builder = self._builder
        result = getattr(builder, f"s{name}_with_overflow")(left, right)
        self._holds = builder.and_(self._holds, builder.not_(builder.extract_value(result, 1)))
        return builder.extract_value(result, 0)

    def _pick(self, name: str, *values: Any) -> Any:
        builder, relation = self._builder, "<" if name == "min" else ">"
        return reduce(
            lambda a, b: builder.select(builder.icmp_signed(relation, a, b), a, b), values
        )

    def _bound(self, term: Term) -> Interval:
        if term not in self._known:
            self._known[term] = self._evaluate(term)
        return self._known[term]

    def _evaluate(self, term: Term) -> Interval:
        name = term[0]
        if name == "argument":
            return self._interval_of(term[1])
        if name in ("constant", "extent"):
            value = I64(term[1]) if name == "constant" else self._extent(*term[1:])
            return value, value
        a, b = self._bound(term[1])
        if name == "within":
            self._require(">=", a, I64(term[2]))
            self._require("<=", b, I64(term[3]))
            return a, b
        c, d = self._bound(term[2])
        match name:
            case "add":
                return self._exact(name, a, c), self._exact(name, b, d)
            case "sub":
                return self._exact(name, a, d), self._exact(name, b, c)
            case "mul":
                corners = [self._exact(name, left, right) for left in (a, b) for right in (c, d)]
                return self._pick("min", *corners), self._pick("max", *corners)
            case "min" | "max":
                return self._pick(name, a, c), self._pick(name, b, d)
            case "range":
                return a, self._pick("max", a, self._exact("sub", d, I64(1)))
        self._require(">", c, I64(0))
        if name == "mod":
            return I64(0), self._builder.sub(d, I64(1))
        self._require(">=", a, I64(0))
        c, d = self._pick("max", c, I64(1)), self._pick("max", d, I64(1))  # never divide by zero
        return self._builder.udiv(a, d), self._builder.udiv(b, c)
