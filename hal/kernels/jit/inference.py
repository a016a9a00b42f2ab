"""Infers the types of a function by NumPy's rules, before numba does so by its own.

It is numba's inference, with Python numbers as types of their own. What it finds is then written
into the IR (see rewriting.py), which leaves numba nothing to decide about numbers.
"""

import operator
from typing import Any

import numba
import numpy as np
from numba.core import errors, ir, types, typing
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.typeinfer import TypeInferer

from hal.kernels.jit.kinds import (
    BOOL,
    HALF,
    INDEX,
    INT,
    Weak,
    Yielding,
    dtype_of,
    is_number,
    is_tuple,
    join,
    join_values,
    lowered,
    of_value,
    tuple_like,
    variable,
    weakened,
)
from hal.kernels.jit.rules import Plan, plan
from hal.kernels.jit.uses import array_variables, computed_with

_SIZES = ("shape", "strides", "size", "ndim", "itemsize", "nbytes")
_GIVE_PYTHON_NUMBERS = (
    len,
    ord,
    hash,
    "number.item",
    "array.item",
    np.iinfo,
    operator.not_,
    operator.is_,
    operator.is_not,
    operator.contains,
)


class Context:
    """numba's typing context, with the tracked types kept from all that does not know them."""

    def __init__(self, base: Any) -> None:
        self._base = base
        self.join = join  # for the variable that is being assigned

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    def unify_pairs(self, first: Any, second: Any) -> Any:
        if first == second or second is types._undef_var:
            return first
        if is_tuple(first) and is_tuple(second) and len(first) == len(second):
            items = list(map(self.unify_pairs, first, second))
            return None if None in items else tuple_like(first, items)
        pair = first, second
        if all(is_number(each) and not isinstance(each, types.Optional) for each in pair):
            return self.join(first, second)
        unified = self._base.unify_pairs(*(lowered(variable(each)) for each in pair))
        if unified is not None and all(isinstance(each, Yielding) for each in pair):
            return Yielding(unified, self.unify_pairs(first.item, second.item))
        return unified

    def unify_types(self, *kinds: Any) -> Any:
        # Twice round, so that each constant meets the final dtype, whatever the order.
        unified = kinds[0]
        for kind in (*kinds, *kinds):
            unified = unified if unified is None else self.unify_pairs(unified, kind)
        return unified

    def can_convert(self, fromty: Any, toty: Any) -> Any:  # numba passes them by name
        return self._base.can_convert(lowered(fromty), lowered(toty))

    def resolve_value_type_prefer_literal(self, value: Any) -> Any:
        return of_value(value, self._base.resolve_value_type_prefer_literal(value))

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        keywords = {name: lowered(kind) for name, kind in keywords.items()}
        return self._base.resolve_function_type(function, tuple(map(lowered, arguments)), keywords)

    def resolve_getattr(self, kind: Any, name: str) -> Any:
        found = self._base.resolve_getattr(lowered(kind), name)
        if isinstance(kind, types.Module):
            return of_value(getattr(kind.pymod, name, None), found)
        if is_tuple(kind) and name in getattr(kind, "fields", ()):
            return kind[kind.fields.index(name)]
        if (isinstance(kind, Weak) or kind == HALF) and name in ("real", "imag"):
            return weakened(found) if isinstance(kind, Weak) else kind
        if isinstance(kind, types.Array) and name in _SIZES:
            return weakened(found)
        return found

    def resolve_static_getitem(self, value: Any, index: Any) -> Any:
        found = self._base.resolve_static_getitem(lowered(value), index)
        if found is None or not is_tuple(value) or not isinstance(index, int | slice):
            return found
        items = list(value)[index]
        return found.replace(return_type=items if type(index) is int else tuple_like(None, items))

    def resolve_static_setitem(self, target: Any, index: Any, value: Any) -> Any:
        return self._base.resolve_static_setitem(lowered(target), index, lowered(variable(value)))

    def resolve_setitem(self, target: Any, index: Any, value: Any) -> Any:
        is_list = isinstance(target, types.List | types.ListType)
        item = target.dtype if is_list else getattr(target, "value_type", None)
        if isinstance(item, types.Integer) and isinstance(lowered(value), types.Float):
            raise errors.TypingError(f"a {target} would truncate a float: make it of floats")
        return self._base.resolve_setitem(lowered(target), lowered(index), lowered(variable(value)))

    def resolve_delitem(self, target: Any, index: Any) -> Any:
        return self._base.resolve_delitem(lowered(target), lowered(index))

    def resolve_setattr(self, target: Any, name: str, value: Any) -> Any:
        return self._base.resolve_setattr(lowered(target), name, lowered(value))


def _callee(kind: Any) -> Any:
    """Return the Python object that a type stands for, if it is known by one."""
    if isinstance(kind, types.NumberClass):
        return kind.instance_type
    return kind.typing_key if isinstance(kind, types.Function | types.BoundFunction) else kind


class Inference(TypeInferer):
    """`plans` holds, by the name of its target, the plan for each expression that needs one.

    `helpers(function, arguments, keywords)` gives the dispatcher that is compiled for a call and
    the type of its result, or None for a function that follows numba's rules.
    """

    def __init__(
        self, state: Any, arguments: list[Any], is_elementwise: bool, helpers: Any
    ) -> None:
        function, warnings = state.func_ir, errors.WarningsFixer(errors.NumbaWarning)
        super().__init__(Context(state.typingctx), function, warnings)
        # A variable's type only ever widens, so it must not be set from half of its definitions.
        order = compute_cfg_from_blocks(function.blocks).topo_order()
        self.blocks = {label: function.blocks[label] for label in order}
        self.plans: dict[str, Plan] = {}
        self._helpers = helpers
        self._arrays = array_variables(function, arguments) if is_elementwise else set()
        self._computed_with = computed_with(function)
        for index, (name, kind) in enumerate(zip(function.arg_names, arguments, strict=True)):
            self.seed_argument(name, index, kind)

    def run(self) -> None:
        """Find the type of every variable."""
        self.build_constraint()
        self.propagate()
        self.context.join = join

    def kind(self, value: Any) -> Any:
        """Return the type of a variable, or None if it has none."""
        return self.typevars[value.name].type if isinstance(value, ir.Var) else None

    def returned(self) -> Any:
        """Return the type of the result as far as it is known, or None."""
        kinds = [kind for each in self._get_return_vars() if (kind := self.kind(each)) is not None]
        return variable(self.context.unify_types(*kinds)) if kinds else None

    def typeof_const(self, statement: Any, target: Any, value: Any) -> None:
        if not self._type_python_numbers(statement, value):
            super().typeof_const(statement, target, value)

    def typeof_global(self, statement: Any, target: Any, source: Any) -> None:
        if not self._type_python_numbers(statement, source.value):
            super().typeof_global(statement, target, source)

    def _type_python_numbers(self, statement: Any, value: Any) -> bool:
        is_sequence = isinstance(value, tuple)
        kind = of_value(value, self.resolve_value_type(statement, value) if is_sequence else None)
        if kind is not None:
            self.add_type(statement.target.name, kind, loc=statement.loc)
        return kind is not None

    def constrain_statement(self, statement: Any) -> None:
        """Have each constraint say whose it is, for resolve_call and for the context."""
        source = statement.value if isinstance(statement, ir.Assign) else None
        is_copy = isinstance(source, ir.Var) or getattr(source, "op", None) == "phi"
        is_value = is_copy and statement.target.name not in self._computed_with

        def announce(_: Any) -> None:
            self._statement = statement
            self.context.join = join_values if is_value else join

        announce.loc = statement.loc  # type: ignore[attr-defined]
        self.constraints.append(announce)
        super().constrain_statement(statement)

    def resolve_call(self, callee: Any, arguments: Any, keywords: Any) -> Any:
        if not isinstance(self._statement, ir.Assign):  # it is print
            return self._resolve_by_numba(callee, arguments, keywords)
        function, kinds, expression = _callee(callee), list(arguments), self._statement.value
        is_update = getattr(expression, "op", None) == "inplace_binop"
        updates_array = is_update and expression.lhs.name in self._arrays
        found = plan(function, kinds, keywords, updates_array)
        found = found or (None if keywords else self._plan_items(function, kinds))
        given = [*kinds, *keywords.values()]
        found = found or Plan(weakened if function in _GIVE_PYTHON_NUMBERS else None, given)
        if found.result is None or found.result is weakened:
            count = len(given if found.callee else kinds)  # hal's own helpers take no keywords
            inputs, named = (
                found.inputs[:count],
                dict(zip(keywords, found.inputs[count:], strict=False)),
            )
            found = found._replace(keywords=tuple(named))
            if helper := self._helpers(found.callee or callee, inputs, named):
                inputs = [variable(each) for each in found.inputs]
                found = found._replace(callee=helper[0], result=helper[1], inputs=inputs)
            else:
                signature = self._resolve_by_numba(callee, inputs, named)
                if signature is None:
                    return None
                result = self._track_items(function, kinds, signature.return_type)
                result = weakened(result) if found.result else result
                self.plans[self._statement.target.name] = found._replace(result=result)
                return signature.replace(return_type=result)
        self.plans[self._statement.target.name] = found
        return typing.signature(found.result, *given)

    def _resolve_by_numba(self, callee: Any, arguments: list[Any], keywords: Any) -> Any:
        keywords = {name: lowered(kind) for name, kind in keywords.items()}
        return super().resolve_call(callee, tuple(map(lowered, arguments)), keywords)

    def _plan_items(self, function: Any, kinds: list[Any]) -> Plan | None:
        """Give one type to the items that a loop or a variable index may take."""
        if function in (range, numba.prange) and all(map(is_number, kinds)):
            return Plan(None, [INT if dtype_of(each).kind in "biu" else each for each in kinds])
        is_lookup = function is operator.getitem and is_number(kinds[1]) and _is_variable(kinds[1])
        if is_lookup or function in ("getiter", enumerate, zip):
            return Plan(None, [self._uniform(each) for each in kinds])
        return None

    def _uniform(self, kind: Any) -> Any:
        item = self._item(kind) if is_tuple(kind) else None
        is_of_numbers = item is not None and _has_only_numbers(item)
        return types.UniTuple(item, len(kind)) if is_of_numbers else kind

    def _item(self, kind: Any) -> Any:
        if isinstance(kind, Yielding):
            return kind.item
        if is_tuple(kind):
            return variable(self.context.unify_types(*kind)) if len(kind) else None
        return kind.iterator_type.yield_type if isinstance(kind, types.IterableType) else None

    def _track_items(self, function: Any, kinds: list[Any], result: Any) -> Any:
        """Return numba's result, with what is known of the Python numbers in it."""
        if function in (range, numba.prange):
            is_index = any(getattr(each, "is_index", False) for each in kinds)
            return Yielding(result, INDEX if is_index else INT)
        if function is np.ndindex:
            return Yielding(result, weakened(result.yield_type))
        if function is np.ndenumerate:
            index, item = result.yield_type
            return Yielding(result, tuple_like(None, [weakened(index), item]))
        if function == "iternext" and isinstance(kinds[0], Yielding):
            return types.Pair(kinds[0].item, Weak(BOOL))
        if function is operator.getitem and is_tuple(kinds[0]) and is_number(kinds[1]):
            index = getattr(kinds[1], "value", None)
            return self._item(kinds[0]) or result if index is None else kinds[0][index]
        if function is operator.add and all(map(is_tuple, kinds)):
            return tuple_like(None, [*kinds[0], *kinds[1]])
        if function == "getiter" and (isinstance(kinds[0], Yielding) or is_tuple(kinds[0])):
            return Yielding(result, self._item(kinds[0]) or result.yield_type)
        if function in (enumerate, zip):
            items = [INT, self._item(kinds[0])] if function is enumerate else map(self._item, kinds)
            return Yielding(result, tuple_like(None, list(items)))
        return result


def _is_variable(kind: Any) -> bool:
    return getattr(kind, "value", None) is None


def _has_only_numbers(kind: Any) -> bool:
    return all(map(_has_only_numbers, kind)) if is_tuple(kind) else is_number(kind)
