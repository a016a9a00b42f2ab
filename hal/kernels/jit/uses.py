"""Finds out from a function's IR how its variables are used, before they have types."""

import operator
from typing import Any

from numba.core import ir, types
from numba.core.ir_utils import get_definition, guard

from hal.kernels.jit.arithmetic import COMPARISONS
from hal.kernels.jit.kinds import Weak

_COMPARISONS = [getattr(operator, name) for name, _ in COMPARISONS.values()]


def _callee_of(function: Any, value: Any) -> Any:
    call = guard(get_definition, function, value)
    if getattr(call, "op", None) != "call":
        return None
    callee = guard(get_definition, function, call.func)
    return callee.value if isinstance(callee, ir.Global | ir.FreeVar) else None


def lists_to_tuples(function: Any) -> None:
    """Make a tuple of each list that is only read, so that its Python numbers stay weak."""
    statements = [each for block in function.blocks.values() for each in block.body]

    def only_reads(statement: Any, name: str) -> bool:
        if not isinstance(statement, ir.Assign):
            return False
        value = statement.value
        if statement.target.name == name or getattr(value, "op", None) == "getiter":
            return True
        if getattr(value, "op", None) == "static_getitem":
            return isinstance(value.index, int)
        if getattr(value, "op", None) == "getitem":
            return bool(value.index.name != name and _callee_of(function, value.index) is not slice)
        if isinstance(value, ir.Var):
            return is_only_read(statement.target.name)
        return any(
            _callee_of(function, value) is each for each in (len, enumerate, zip, sum, min, max)
        )

    def is_only_read(name: str) -> bool:
        uses = (each for each in statements if any(v.name == name for v in each.list_vars()))
        return all(only_reads(each, name) for each in uses)

    for statement in statements:
        value = statement.value if isinstance(statement, ir.Assign) else None
        items = getattr(value, "items", None) if getattr(value, "op", "") == "build_list" else None
        if items and is_only_read(statement.target.name):
            statement.value = ir.Expr.build_tuple(items, statement.loc)


def array_variables(function: Any, arguments: list[Any]) -> set[str]:
    """Return the variables that would surely hold arrays if the typed arguments were arrays."""
    assignments = [
        each for block in function.blocks.values() for each in block.find_insts(ir.Assign)
    ]
    arrays = {each.target.name for each in assignments}

    def is_array(value: Any) -> bool:
        if isinstance(value, ir.Arg):
            return not isinstance(arguments[value.index], Weak | types.Omitted)
        if getattr(value, "op", None) == "phi":
            return all(getattr(each, "name", None) in arrays for each in value.incoming_values)
        if isinstance(value, ir.Expr):
            return any(each.name in arrays for each in value.list_vars())
        return isinstance(value, ir.Var) and value.name in arrays

    while (
        scalars := {each.target.name for each in assignments if not is_array(each.value)} & arrays
    ):
        arrays -= scalars
    return arrays


def computed_with(function: Any) -> set[str]:
    """Return the variables whose dtype may affect a result. Storing or comparing one does not."""
    found: set[str] = set()
    copies = []
    for block in function.blocks.values():
        for statement in block.find_insts(ir.Assign):
            value, operation = statement.value, getattr(statement.value, "op", None)
            names = {each.name for each in statement.list_vars()} - {statement.target.name}
            callee = _callee_of(function, value)
            if isinstance(value, ir.Var) or operation == "phi" or callee is min or callee is max:
                copies.append((statement.target.name, names))
            elif not (
                operation == "getitem"
                or (operation == "binop" and value.fn in _COMPARISONS)
                or any(callee is each for each in (bool, int, float, range))
            ):
                found |= names
    while more := {name for target, names in copies if target in found for name in names} - found:
        found |= more
    return found
