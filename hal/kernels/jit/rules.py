"""Decides what an operator or a function computes for some types, by NumPy's and Python's rules."""

import cmath
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.core.errors import TypingError

from hal.kernels.definition import DType
from hal.kernels.jit import library
from hal.kernels.jit.arithmetic import COMPARISONS, Operation, has_loop
from hal.kernels.jit.kinds import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    UINT64,
    Weak,
    common_dtype,
    dtype_of,
    fits,
    is_number,
    is_tuple,
    join,
    kind_of,
    lowered,
    promotion_operands,
    weakened,
)

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UFUNCS: dict[object, np.ufunc] = {
    **{getattr(operator, f"__{name}__"): ufunc for name, ufunc in _ARITHMETIC.items()},
    **{getattr(operator, name): ufunc for ufunc, (name, _) in COMPARISONS.items()},
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
    pow: np.power,
    divmod: np.divmod,
}
_IN_PLACE = {
    getattr(operator, f"i{name}"): getattr(operator, f"__{name}__") for name in _ARITHMETIC
}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_MODULAR = (np.add, np.subtract, np.multiply, *_BITWISE)  # the sign of an operand changes no bit
_FUSED = (operator.add, operator.sub, operator.mul, operator.truediv)
_ROUNDINGS = {int: "trunc", math.trunc: "trunc", math.floor: "floor", math.ceil: "ceil"}
_MOST_FOLDED_BITS = 2048  # of an exponent or a shift; a float holds no larger int


class Plan(NamedTuple):
    """How one expression is computed."""

    result: Any  # a type; None takes the callee's, and `weakened` makes a Python number of that
    inputs: list[Any]  # the type that each operand is converted to; a constant replaces it
    # An Operation, or a Python function to compile. None keeps the expression as it is.
    callee: Any = None
    wraps: bool = False  # whether a Python int that does not fit its input is no error
    keywords: tuple[str, ...] = ()  # the names by which the last operands are passed


def plan(
    function: Any, kinds: list[Any], keywords: dict[str, Any], updates_array: bool
) -> Plan | None:
    """Return None for what numba does rightly by itself.

    `updates_array` says that the first operand stands for an array, whose dtype `+=` keeps.
    """
    if keywords:  # they are taken in the order given, so that must be the order of the parameters
        if list(keywords) != _KEYWORDS.get(function, [])[len(kinds) - 1 :]:
            return None
        kinds = [*kinds, *keywords.values()]
    if function is operator.contains and is_number(kinds[1]):
        return Plan(None, kinds, library.contains) if _is_of_numbers(kinds[0]) else None
    if function in _REDUCTIONS and kinds and _is_of_numbers(kinds[0]):
        return Plan(None, kinds, _REDUCTIONS[function])
    if function is sum and kinds and _yields_numbers(kinds[0]):
        return Plan(None, kinds, library.total)
    items = [each.dtype if isinstance(each, types.Array) else each for each in kinds]
    if not kinds or not all(map(is_number, items)):
        return None
    if function in _IN_PLACE:
        return _plan_update(_IN_PLACE[function], kinds, updates_array)
    if function in _UFUNCS:
        return _plan_operator(function, kinds) if len(kinds) == _UFUNCS[function].nin else None
    if isinstance(function, np.ufunc) and hasattr(np, function.__name__):
        is_numpys = getattr(np, function.__name__) is function
        return _plan_ufunc(function, kinds) if is_numpys else None
    rule = _ARRAY_RULES.get(function)
    if rule is None and all(map(is_number, kinds)):
        rule = _scalar_rule(function)
    return rule and rule(kinds)


def _scalar_rule(function: Any) -> Callable[[list[Any]], Plan | None] | None:
    if function in _ROUNDINGS:
        return partial(_plan_integer, _ROUNDINGS[function])
    if isinstance(function, types.Number | types.Boolean):
        return partial(_plan_cast, function)
    if function in (min, max):
        return partial(_plan_extreme, function)
    name = getattr(function, "__name__", "")
    for module, dtype in (math, FLOAT64), (cmath, COMPLEX128):
        if getattr(module, name, None) is function:
            return partial(_plan_math, name, dtype)
    return _SCALAR_RULES.get(function)


def _is_of_numbers(kind: Any) -> bool:
    return is_tuple(kind) and len(kind) > 0 and all(map(is_number, kind))


def _yields_numbers(kind: Any) -> bool:
    return isinstance(kind, types.Array | types.List) and is_number(kind.iterator_type.yield_type)


def _is_python(kinds: list[Any]) -> bool:
    return all(isinstance(each, Weak) for each in kinds)


def _constant(kind: Any) -> Any:
    return kind.value if isinstance(kind, Weak) else None


def _broadcast(operation: Operation, kinds: list[Any], wraps: bool = False) -> Plan:
    """Plan an operation on numbers or arrays. The items of an array are converted as it goes."""
    ndim = max(getattr(each, "ndim", 0) for each in kinds)
    results = [kind_of(dtype) for dtype in operation.outputs]
    if ndim:
        results = [types.Array(lowered(each), ndim, "C") for each in results]
    inputs = [
        kind if isinstance(kind, types.Array) else kind_of(dtype)
        for kind, dtype in zip(kinds, operation.inputs, strict=True)
    ]
    result = results[0] if len(results) == 1 else types.BaseTuple.from_types(results)
    return Plan(result, inputs, operation, wraps)


def _resolve(ufunc: np.ufunc, operands: list[Any]) -> Operation:
    try:
        dtypes = ufunc.resolve_dtypes((*operands, *[None] * ufunc.nout))
    except TypeError as error:
        raise TypingError(str(error)) from None
    operation = Operation(ufunc, dtypes[: ufunc.nin], dtypes[ufunc.nin :])
    if not has_loop(operation):
        raise TypingError(f"np.{ufunc.__name__} cannot be compiled for {dtypes[0]}")
    return operation


def _plan_ufunc(ufunc: np.ufunc, kinds: list[Any]) -> Plan | None:
    if len(kinds) == ufunc.nin + 1 and ufunc.nout == 1 and isinstance(kinds[-1], types.Array):
        return _into(kinds[-1], _plan_ufunc(ufunc, kinds[:-1]), [kinds[-1]])
    if len(kinds) != ufunc.nin or ufunc.signature:
        return None
    if ufunc in COMPARISONS and all(dtype_of(each).kind in "biu" for each in kinds):
        return _plan_integer_comparison(ufunc, kinds)
    if _is_python(kinds):
        dtype = common_dtype(kinds)
        operands = [dtype if dtype == UINT64 else dtype_of(each) for each in kinds]
    else:
        operands = promotion_operands(kinds)
    operation = _resolve(ufunc, operands)
    if ufunc is np.power:
        operation = operation._replace(exponent=_constant(kinds[1]))
    return _broadcast(operation, kinds)


def _plan_integer_comparison(ufunc: np.ufunc, kinds: list[Any]) -> Plan:
    """Integers compare by value, whatever their range."""
    dtypes, replaced = [], {}
    for position, (kind, other) in enumerate(zip(kinds, kinds[::-1], strict=True)):
        value, dtype = _constant(kind), dtype_of(kind)
        if type(value) is int and dtype_of(other) != BOOL and fits(value, dtype_of(other)):
            dtype = dtype_of(other)
        elif value is not None and kind.is_huge:
            dtype, replaced[position] = FLOAT64, Weak.constant(math.inf if value > 0 else -math.inf)
        dtypes.append(dtype)
    found = _broadcast(_resolve(ufunc, dtypes), kinds)
    return found._replace(inputs=[replaced.get(*each) for each in enumerate(found.inputs)])


def _into(array: Any, found: Plan | None, more_inputs: list[Any]) -> Plan | None:
    """Have a plan write to an array: to its last operand if that is extra, else to its first."""
    if found is None:
        return None
    if not array.mutable:
        raise TypingError("setitem on a readonly array")
    dtype = found.callee.outputs[0]
    if not np.can_cast(dtype, dtype_of(array), "same_kind"):
        raise TypingError(f"cannot cast {dtype} to {array.dtype} under the rule 'same_kind'")
    if getattr(found.result, "ndim", 0) > array.ndim:
        raise TypingError(f"{found.result} does not broadcast to {array}")
    operation = found.callee._replace(out=-1 if more_inputs else 0)
    return Plan(array, found.inputs + more_inputs, operation)


def _plan_update(function: Any, kinds: list[Any], updates_array: bool) -> Plan | None:
    if isinstance(kinds[0], types.Array):
        return _into(kinds[0], _plan_ufunc(_UFUNCS[function], kinds), [])
    found = _plan_operator(function, kinds, may_fuse=False)
    if found and updates_array and not isinstance(kinds[0], Weak) and is_number(found.result):
        dtype = dtype_of(kinds[0])
        if np.can_cast(dtype_of(found.result), dtype, "same_kind"):
            return Plan(kind_of(dtype), found.inputs, found.callee._replace(stored=dtype))
    return found


def _plan_operator(function: Any, kinds: list[Any], may_fuse: bool = True) -> Plan | None:
    ufunc = _UFUNCS[function]
    if _is_python(kinds):
        return _plan_python_operator(function, kinds)
    if ufunc is np.power and dtype_of(kinds[0]) == BOOL and _constant(kinds[1]) == 2:
        dtype = (np.ones(1, BOOL) ** kinds[1].value).dtype  # the operator may call np.square
        return _broadcast(Operation(ufunc, (dtype, dtype), (dtype,), exponent=2), kinds)
    found = _plan_ufunc(ufunc, kinds)
    is_square = ufunc is np.power and _constant(kinds[1]) == 2
    is_fusible = may_fuse and (function in _FUSED or is_square)
    if found and is_fusible and isinstance(found.result, types.Array):
        dtypes = {dtype_of(each) for each in found.inputs} | {*found.callee.outputs}
        if len(dtypes) == 1 and dtypes.pop().char in "fd":
            return Plan(None, found.inputs)  # numba is right here, and needs no temporary arrays
    return found


def _plan_python_operator(function: Any, kinds: list[Any]) -> Plan:
    ufunc, values = _UFUNCS[function], [each.value for each in kinds]
    is_large = ufunc in (np.power, np.left_shift) and abs(values[1] or 0) > _MOST_FOLDED_BITS
    if None not in values and not is_large and function is not divmod:
        with suppress(ArithmeticError, TypeError, ValueError):
            return Plan(Weak.constant(function(*values)), kinds)
    dtype, is_index = common_dtype(kinds), any(each.is_index for each in kinds)
    if ufunc is np.remainder and values[1] == 2**64 and dtype.kind in "iu":  # as a hash wraps
        mask = Weak.constant(2**64 - 1)
        operation = _resolve(np.bitwise_and, [UINT64] * 2)
        return Plan(Weak(UINT64, None, is_index), [types.uint64, mask], operation, wraps=True)
    if ufunc in COMPARISONS and dtype.kind in "biu":
        return _plan_integer_comparison(ufunc, kinds)._replace(result=Weak(BOOL))
    if dtype == BOOL and ufunc not in _BITWISE:
        dtype = INT64
    if ufunc is np.power and dtype.kind in "iu" and (values[1] or 0) < 0:
        dtype = FLOAT64
    operation = _resolve(ufunc, [dtype] * ufunc.nin)
    if ufunc is np.power or (ufunc is np.left_shift and values[0] is not None):
        # Other ints wrap, as a hash that is then masked needs.
        operation = operation._replace(exponent=values[1], is_exact=True)
    found = _broadcast(operation, kinds, wraps=ufunc in _MODULAR)
    if is_tuple(found.result):
        return found._replace(result=weakened(found.result))
    if dtype == UINT64 and _is_below_2_to_63(ufunc, kinds):
        found = found._replace(callee=operation._replace(stored=INT64))
        return found._replace(result=Weak(INT64, None, is_index))
    return found._replace(result=Weak(operation.outputs[0], None, is_index))


def _is_below_2_to_63(ufunc: np.ufunc, kinds: list[Any]) -> bool:
    """Whether a result computed from an unsigned Python int can be signed, as `h % 3 - 1` needs."""
    if ufunc is np.bitwise_and:
        return any(0 <= each.value < 2**63 for each in kinds if each.value is not None)
    if ufunc in (np.right_shift, np.floor_divide):
        return bool((kinds[1].value or 0) >= (1 if ufunc is np.right_shift else 2))
    if ufunc in (np.subtract, np.remainder):  # neither can exceed its signed operand
        return bool(kinds[0 if ufunc is np.subtract else 1].storage != UINT64)
    return ufunc in (np.negative, np.invert)


def _plan_cast(target: Any, kinds: list[Any]) -> Plan | None:
    dtype = dtype_of(target)
    if len(kinds) != 1 or (dtype_of(kinds[0]).kind == "c" and dtype.kind not in "bc"):
        return None
    # numba allows `.view` only on the result of such a call, so keep the call where it can be.
    operation = Operation("identity", (dtype,), (dtype,))
    return Plan(kind_of(dtype), [kind_of(dtype)], operation if dtype.char == "e" else None)


def _plan_python_cast(dtype: DType, kinds: list[Any]) -> Plan | None:
    if dtype == COMPLEX128 and len(kinds) == 2:
        return _plan_math("complex", FLOAT64, kinds)
    found = _plan_cast(kind_of(dtype), kinds)
    operation = Operation("identity", (dtype,), (dtype,))
    return found and found._replace(result=Weak(dtype), callee=operation)


def _plan_integer(rounding: str, kinds: list[Any]) -> Plan | None:
    dtype = dtype_of(kinds[0])
    if len(kinds) != 1 or dtype.kind == "c":
        return None
    if dtype.kind == "f":
        operation = Operation("int", (dtype,), (INT64,), rounding=rounding)
        return Plan(Weak(INT64), [kind_of(dtype)], operation)
    if isinstance(kinds[0], Weak) and dtype != BOOL:
        return Plan(kinds[0], kinds, Operation("identity", (dtype,), (dtype,)))
    return _plan_python_cast(dtype if dtype == UINT64 else INT64, kinds)


def _plan_math(name: str, dtype: DType, kinds: list[Any]) -> Plan | None:
    """These functions take Python numbers, so they compute in double precision."""
    if name in ("rect", "isclose"):
        dtype = np.result_type(FLOAT64, common_dtype(kinds))
    if any(dtype_of(each).kind == "c" for each in kinds) and dtype != COMPLEX128:
        return None
    inputs = [kind_of(dtype)] * len(kinds)
    if name == "ldexp":
        inputs[-1] = kinds[-1]
    if name == "gcd" and len(kinds) == 2 and all(dtype_of(each).kind in "biu" for each in kinds):
        dtype = common_dtype([weakened(each) for each in (*kinds, types.int64)])
        operation = Operation(np.gcd, (dtype, dtype), (dtype,))
        return Plan(Weak(dtype), [Weak(dtype)] * 2, operation)
    return Plan(weakened, inputs)


def _plan_round(kinds: list[Any]) -> Plan | None:
    if len(kinds) == 1:
        return _plan_integer("rint", kinds)
    if isinstance(kinds[0], Weak):
        is_float = kinds[0].python_type is float
        return Plan(weakened, kinds) if is_float else Plan(None, kinds, library.round_python_int)
    return _plan_around(kinds)


def _plan_around(kinds: list[Any]) -> Plan | None:
    dtype, is_scalar = dtype_of(kinds[0]), is_number(kinds[0])
    if len(kinds) == 1 and dtype.kind not in "iu":
        return _plan_ufunc(np.rint, kinds)
    if len(kinds) > 2 or not (dtype.kind == "f" or (dtype.kind in "iuc" and is_scalar)):
        return None
    inputs = [kind_of(dtype) if is_scalar else kinds[0], *map(weakened, kinds[1:])]
    return Plan(
        None,
        inputs,
        {"f": library.round_float, "c": library.round_complex}.get(
            dtype.kind, library.round_integer
        ),
    )


def _plan_by_library(function: Any, dtype_kinds: str, kinds: list[Any]) -> Plan | None:
    dtype = dtype_of(kinds[0])
    if len(kinds) != 1 or dtype.kind not in dtype_kinds:
        return None
    return Plan(None, [kind_of(dtype)], function)


def _plan_extreme(function: Any, kinds: list[Any]) -> Plan | None:
    if len(kinds) != 2:
        return (
            Plan(None, kinds, library.least_of if function is min else library.greatest_of)
            if len(kinds) > 2
            else None
        )
    if all(_constant(each) is not None for each in kinds):
        return Plan(Weak.constant(function(each.value for each in kinds)), kinds)
    kinds, dtype = list(kinds), common_dtype(kinds)
    for position, kind in enumerate(kinds):
        if type(_constant(kind)) is int and dtype.kind in "fc":
            kinds[position] = Weak.constant(float(kind.value))
        elif type(_constant(kind)) is int and not fits(kind.value, dtype):
            # A bound that no item reaches, as in min(x, 1000), needs no wider type.
            limit = np.iinfo(dtype).max if function is min else np.iinfo(dtype).min
            kinds[position] = Weak.constant(function(kind.value, limit))
    result = join(*kinds)
    # Python takes the second only if it is strictly better, which decides what NaN does.
    test = _plan_ufunc(np.less if function is min else np.greater, kinds[::-1])
    assert test is not None
    name = function.__name__
    return Plan(result, kinds, Operation(name, (), (dtype_of(result),), test=test.callee))


def _plan_where(kinds: list[Any]) -> Plan | None:
    if len(kinds) != 3:
        return None
    dtype = common_dtype(kinds[1:])
    return _broadcast(Operation("where", (BOOL, dtype, dtype), (dtype,)), kinds, wraps=True)


def _plan_clip(kinds: list[Any]) -> Plan | None:
    if len(kinds) != 3:
        return None
    dtype = common_dtype(kinds)
    found = _broadcast(Operation("clip", (dtype,) * 3, (dtype,)), kinds)
    for position, nearest, limit in (1, max, "min"), (2, min, "max"):
        if type(value := _constant(kinds[position])) is int and dtype.kind in "iu":
            value = nearest(value, getattr(np.iinfo(dtype), limit))
            if fits(value, dtype):
                found.inputs[position] = Weak.constant(value)
    return found


_KEYWORDS: dict[object, list[str]] = {  # the parameters after the first
    round: ["ndigits"],
    np.round: ["decimals"],
    np.around: ["decimals"],
    np.clip: ["a_min", "a_max"],
}
_REDUCTIONS = {sum: library.total, min: library.least, max: library.greatest}
_ARRAY_RULES: dict[object, Callable[[list[Any]], Plan | None]] = {
    np.where: _plan_where,
    np.clip: _plan_clip,
    np.round: _plan_around,
    np.around: _plan_around,
}
_SCALAR_RULES: dict[object, Callable[[list[Any]], Plan | None]] = {
    round: _plan_round,
    np.sinc: partial(_plan_by_library, library.sinc, "fc"),
    np.angle: partial(_plan_by_library, library.angle, "iufc"),
    np.nan_to_num: partial(_plan_by_library, library.nan_to_num, "f"),
    bool: partial(_plan_python_cast, BOOL),
    operator.truth: partial(_plan_python_cast, BOOL),
    float: partial(_plan_python_cast, FLOAT64),
    complex: partial(_plan_python_cast, COMPLEX128),
}
