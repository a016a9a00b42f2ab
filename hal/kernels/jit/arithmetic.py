"""NumPy's operations on single items, as LLVM IR.

numba's table of ufuncs gives most of them. Those here replace the ones whose results differ from
NumPy's, or that LLVM leaves undefined: overflow, long shifts, and division by 0 or -1.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as llvm
from numba.core import cgutils, types
from numba.np.ufunc_db import get_ufunc_info

from hal.kernels.definition import DType
from hal.kernels.jit.failures import NOT_AN_INTEGER, OUT_OF_BOUNDS, noted_status
from hal.kernels.jit.halves import intrinsic, round_to_half
from hal.kernels.jit.kinds import BOOL, FLOAT64, Weak, fits, kind_of, lowered

COMPARISONS: dict[np.ufunc, tuple[str, str]] = {  # the names of Python's operator, and LLVM's
    np.less: ("lt", "<"),
    np.less_equal: ("le", "<="),
    np.greater: ("gt", ">"),
    np.greater_equal: ("ge", ">="),
    np.equal: ("eq", "=="),
    np.not_equal: ("ne", "!="),
}
_DIVISIONS = {np.floor_divide: slice(1), np.remainder: slice(1, 2), np.divmod: slice(2)}
# NumPy calls these functions of C99 too, so infinities and branch cuts come out the same.
_C_COMPLEX = {
    **{name: name for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


class Operation(NamedTuple):
    """One loop of a ufunc, or another step on numbers that has a name."""

    function: np.ufunc | str
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    exponent: Any = None  # of a power, if it is a constant
    rounding: str = ""  # of a float that is made an int, by the name of an LLVM intrinsic
    is_exact: bool = False  # an integer that does not fit the result is an error
    out: int | None = None  # the position of the array that it writes to
    stored: DType | None = None  # what the result is cast to
    test: "Operation | None" = None  # of min and max: whether the second operand beats the first


def _machine_type(dtype: DType) -> Any:
    return lowered(kind_of(dtype))


def _numba_loop(operation: Operation) -> Any:
    inputs, outputs = (
        "".join(dtype.char for dtype in side).replace("e", "f")
        for side in (operation.inputs, operation.outputs)
    )
    try:
        loops = get_ufunc_info(operation.function)
    except KeyError:
        return None
    key = f"{inputs}->{outputs}"
    return loops.get(key) or loops.get(key.replace("l", "q").replace("L", "Q"))


def has_loop(operation: Operation) -> bool:
    """Whether a loop of a ufunc can be emitted."""
    if operation.function in (np.nextafter, np.spacing) and operation.inputs[0].char == "e":
        return False  # the float32 that holds a float16 has other neighbours
    return bool(_own_loop(operation) or _numba_loop(operation))


def _own_loop(operation: Operation) -> Any:
    name = getattr(operation.function, "__name__", operation.function)
    kind = operation.inputs[0].kind
    family = {"f": "float", "c": "complex", "b": "bool"}.get(kind, "integer")
    if operation.function in _DIVISIONS:
        name = "division"
    if family == "complex" and name in _C_COMPLEX:
        name = "by_c"
    return getattr(Arithmetic, f"_{family}_{name}", None) or getattr(
        Arithmetic, f"_any_{name}", None
    )


class Arithmetic:
    """Emits operations at the builder's position. Methods named `_family_ufunc` are the loops."""

    def __init__(self, context: Any, builder: Any, place: Any) -> None:
        self._context, self._builder, self._place = context, builder, place

    def compute(self, operation: Operation, values: Sequence[Any], kinds: Sequence[Any]) -> Any:
        """Return the list of an operation's results, for operands of any types."""
        if operation.test is not None:
            return [self._extreme(operation, values, kinds)]
        values = [
            self.cast(value, kind, dtype)
            for value, kind, dtype in zip(values, kinds, operation.inputs, strict=True)
        ]
        if loop := _own_loop(operation):
            results = loop(self, operation, *values)
        else:
            results = self._by_numba(operation, *values)
        results = results if isinstance(results, list) else [results]
        if operation.stored is not None:
            return [self.cast(results[0], kind_of(operation.outputs[0]), operation.stored)]
        return [self._rounded(*pair) for pair in zip(results, operation.outputs, strict=True)]

    def cast(self, value: Any, kind: Any, dtype: DType) -> Any:
        """Convert a number as `astype` does."""
        source = types.unliteral(lowered(kind))
        if isinstance(kind, Weak) and kind.python_type is int and dtype.kind in "fc":
            value, source = self.cast(value, source, FLOAT64), types.float64  # as Python does
        if dtype.char == "e" and source == types.float64:  # rounding twice could differ
            return self._builder.fptrunc(round_to_half(self._builder, value), llvm.FloatType())
        if isinstance(source, types.Float) and dtype.kind in "iu" and dtype.itemsize < 8:
            # As NumPy's C does. Otherwise LLVM assumes that the result is in range, and would leave
            # out the check of an index that it is used as.
            wider = types.int64 if dtype == np.uint32 else types.int32
            value, source = self._context.cast(self._builder, value, source, wider), wider
        value = self._context.cast(self._builder, value, source, _machine_type(dtype))
        return self._rounded(value, dtype)

    def require_fit(self, value: Any, kind: Any, dtype: DType, when: Any = None) -> None:
        """Raise OverflowError, as NumPy does, for a Python int that a dtype cannot hold."""
        if not may_overflow(kind, dtype):
            return
        builder, limits = self._builder, np.iinfo(dtype)
        compare = builder.icmp_signed if kind.storage.kind == "i" else builder.icmp_unsigned
        outside = cgutils.false_bit
        for relation, limit in ("<", limits.min), (">", limits.max):
            if fits(limit, kind.storage):
                outside = builder.or_(outside, compare(relation, value, value.type(limit)))
        outside = outside if when is None else builder.and_(outside, when)
        self._fail_if(outside, OUT_OF_BOUNDS[dtype.name])

    def _fail_if(self, condition: Any, error: tuple[type, str]) -> None:
        if getattr(self._builder, "_in_try_block", False):
            self._raise_if(condition, *error)
            return
        with self._builder.if_then(condition):
            self._builder.ret(noted_status(error))

    def _raise_if(self, condition: Any, error: type, message: str) -> None:
        with self._builder.if_then(condition, likely=False):
            self._context.call_conv.return_user_exc(self._builder, error, (message,), self._place)

    def _rounded(self, value: Any, dtype: DType) -> Any:
        return round_to_half(self._builder, value) if dtype.char == "e" else value

    def _by_numba(self, operation: Operation, *values: Any) -> Any:
        signature = _machine_type(operation.outputs[0])(*map(_machine_type, operation.inputs))
        return _numba_loop(operation)(self._context, self._builder, signature, list(values))

    def _apply(self, ufunc: np.ufunc, dtype: DType, *values: Any) -> Any:
        operation = Operation(ufunc, (dtype,) * len(values), (dtype,))
        return self.compute(operation, values, [kind_of(dtype)] * len(values))[0]

    def _call(self, name: str, result: Any, *values: Any) -> Any:
        signature = llvm.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self._builder.module, signature, name)
        return self._builder.call(function, values)

    def _intrinsic(self, name: str, *values: Any) -> Any:
        return intrinsic(self._builder, name, *values)

    def _libm(self, name: str, *values: Any) -> Any:
        kind = values[0].type
        return self._call(name + "f" * isinstance(kind, llvm.FloatType), kind, *values)

    def _is(self, value: Any, relation: str, other: Any) -> Any:
        """Compare signed integers, or floats; with NaN only != holds."""
        builder = self._builder
        other = other if isinstance(other, llvm.Value) else value.type(other)
        if isinstance(value.type, llvm.IntType):
            return builder.icmp_signed(relation, value, other)
        compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        return compare(relation, value, other)

    def _extreme(self, operation: Operation, values: Sequence[Any], kinds: Sequence[Any]) -> Any:
        assert operation.test is not None
        builder, dtype = self._builder, operation.outputs[0]
        (second_wins,) = self.compute(operation.test, values[::-1], kinds[::-1])
        self.require_fit(values[0], kinds[0], dtype, builder.not_(second_wins))
        self.require_fit(values[1], kinds[1], dtype, second_wins)
        first, second = (self.cast(*pair, dtype) for pair in zip(values, kinds, strict=True))
        return builder.select(second_wins, second, first)

    def _any_identity(self, _: Operation, a: Any) -> Any:
        return a

    def _any_where(self, _: Operation, condition: Any, a: Any, b: Any) -> Any:
        return self._builder.select(condition, a, b)

    def _any_clip(self, operation: Operation, a: Any, least: Any, most: Any) -> Any:
        dtype = operation.inputs[0]
        return self._apply(np.minimum, dtype, self._apply(np.maximum, dtype, a, least), most)

    def _bool_invert(self, _: Operation, a: Any) -> Any:
        return self._builder.not_(a)

    _bool_absolute = _any_identity

    def _integer_add(self, _: Operation, a: Any, b: Any) -> Any:
        return self._builder.add(a, b)

    def _integer_subtract(self, _: Operation, a: Any, b: Any) -> Any:
        return self._builder.sub(a, b)

    def _integer_multiply(self, operation: Operation, a: Any, b: Any, when: Any = None) -> Any:
        builder = self._builder
        if operation.is_exact:
            sign = "s" if operation.inputs[0].kind == "i" else "u"
            overflows = builder.extract_value(getattr(builder, sign + "mul_with_overflow")(a, b), 1)
            self._raise_unless_held(overflows if when is None else builder.and_(overflows, when))
        return builder.mul(a, b)

    def _raise_unless_held(self, overflows: Any) -> None:
        self._raise_if(overflows, OverflowError, "Python integer does not fit in 64 bits")

    def _integer_square(self, _: Operation, a: Any) -> Any:
        return self._builder.mul(a, a)

    def _integer_negative(self, _: Operation, a: Any) -> Any:
        return self._builder.neg(a)

    def _integer_absolute(self, operation: Operation, a: Any) -> Any:
        if operation.inputs[0].kind == "u":
            return a
        return self._builder.select(self._is(a, "<", 0), self._builder.neg(a), a)

    def _integer_sign(self, operation: Operation, a: Any) -> Any:
        sign = self._builder.zext(self._is(a, "!=", 0), a.type)
        if operation.inputs[0].kind == "u":
            return sign
        return self._builder.select(self._is(a, "<", 0), a.type(-1), sign)

    def _integer_left_shift(self, operation: Operation, a: Any, b: Any) -> Any:
        builder = self._builder
        is_short = builder.icmp_unsigned("<", b, b.type(b.type.width))
        result = builder.select(is_short, builder.shl(a, b), a.type(0))
        if operation.is_exact:
            restored = self._integer_right_shift(operation, result, b)
            self._raise_unless_held(self._is(restored, "!=", a))
        return result

    def _integer_right_shift(self, operation: Operation, a: Any, b: Any) -> Any:
        builder = self._builder
        if operation.inputs[0].kind == "i":
            return builder.ashr(a, self._intrinsic("umin", b, b.type(b.type.width - 1)))
        is_short = builder.icmp_unsigned("<", b, b.type(b.type.width))
        return builder.select(is_short, builder.lshr(a, b), a.type(0))

    def _truncated(self, operation: Operation, a: Any, b: Any) -> tuple[Any, Any]:
        """Divide as C does, but give 0 for a divisor of 0, and wrap for one of -1."""
        builder, zero = self._builder, a.type(0)
        is_signed, by_zero = operation.inputs[0].kind == "i", self._is(b, "==", 0)
        negates = self._is(b, "==", -1) if is_signed else cgutils.false_bit
        divisor = builder.select(builder.or_(by_zero, negates), b.type(1), b)
        quotient = (builder.sdiv if is_signed else builder.udiv)(a, divisor)
        rest = builder.sub(a, builder.mul(quotient, divisor))
        return builder.select(
            by_zero, zero, builder.select(negates, builder.neg(a), quotient)
        ), rest

    def _integer_fmod(self, operation: Operation, a: Any, b: Any) -> Any:
        return self._truncated(operation, a, b)[1]

    def _integer_division(self, operation: Operation, a: Any, b: Any) -> Any:
        builder = self._builder
        quotient, rest = self._truncated(operation, a, b)
        if operation.inputs[0].kind == "i":
            is_above = builder.and_(self._is(rest, "!=", 0), self._is(builder.xor(rest, b), "<", 0))
            quotient = builder.sub(quotient, builder.zext(is_above, a.type))
            rest = builder.select(is_above, builder.add(rest, b), rest)
        return [quotient, rest][_DIVISIONS[operation.function]]  # type: ignore[index]

    def _integer_power(self, operation: Operation, a: Any, b: Any) -> Any:
        one = a.type(1)
        multiply = partial(self._integer_multiply, operation)
        if isinstance(operation.exponent, int) and operation.exponent >= 0:
            return _multiply_out(multiply, a, operation.exponent) or one
        if operation.inputs[0].kind == "i":
            message = "Integers to negative integer powers are not allowed."
            self._raise_if(self._is(b, "<", 0), ValueError, message)
        return self._by_squaring(multiply, one, a, b)

    def _by_squaring(self, multiply: Any, one: Any, base: Any, exponent: Any) -> Any:
        """Emit the loop for a power. `multiply` is also told whether its product will be used."""
        builder, firsts = self._builder, (one, base, exponent)
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        product, square, bits = variables = [builder.phi(each.type) for each in firsts]
        is_set, rest = builder.trunc(bits, llvm.IntType(1)), builder.lshr(bits, bits.type(1))
        result = builder.select(is_set, multiply(product, square, is_set), product)
        goes_on = self._is(rest, "!=", 0)
        following = result, multiply(square, square, goes_on), rest
        for each, first, then in zip(variables, firsts, following, strict=True):
            each.add_incoming(first, before)
            each.add_incoming(then, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(goes_on, body, after)
        builder.position_at_end(after)
        return result

    def _integer_gcd(self, operation: Operation, a: Any, b: Any) -> Any:
        unsigned = np.dtype(f"u{operation.inputs[0].itemsize}")
        sizes = [self._integer_absolute(operation, each) for each in (a, b)]
        return self._by_numba(Operation(np.gcd, (unsigned,) * 2, (unsigned,)), *sizes)

    def _integer_lcm(self, operation: Operation, a: Any, b: Any) -> Any:
        unsigned = np.dtype(f"u{operation.inputs[0].itemsize}")
        divisor = self._integer_gcd(operation, a, b)
        a, b = (self._integer_absolute(operation, each) for each in (a, b))
        return self._builder.mul(self._apply(np.floor_divide, unsigned, a, divisor), b)

    def _float_division(self, operation: Operation, a: Any, b: Any) -> Any:
        """The steps of npy_divmod, which keep the quotient and the remainder consistent."""
        builder, number = self._builder, a.type
        rest, ratio = self._libm("fmod", a, b), builder.fdiv(a, b)
        quotient = builder.fdiv(builder.fsub(a, rest), b)
        has_rest = self._is(rest, "!=", 0)
        is_above = builder.and_(has_rest, builder.xor(self._is(b, "<", 0), self._is(rest, "<", 0)))
        quotient = builder.select(is_above, builder.fsub(quotient, number(1)), quotient)
        rest = builder.select(is_above, builder.fadd(rest, b), rest)
        rest = builder.select(has_rest, rest, self._intrinsic("copysign", number(0), b))
        whole = self._intrinsic("floor", quotient)
        is_nearer_next = self._is(builder.fsub(quotient, whole), ">", 0.5)
        whole = builder.select(is_nearer_next, builder.fadd(whole, number(1)), whole)
        zero = self._intrinsic("copysign", number(0), ratio)
        whole = builder.select(self._is(quotient, "!=", 0), whole, zero)
        whole = builder.select(self._is(b, "==", 0), ratio, whole)
        return [whole, rest][_DIVISIONS[operation.function]]  # type: ignore[index]

    def _float_power(self, operation: Operation, a: Any, b: Any) -> Any:
        builder, exponent, double = self._builder, operation.exponent, llvm.DoubleType()
        if exponent == 0.5:  # as NumPy does; the two differ at -0.0 and -inf
            return self._intrinsic("sqrt", a)
        if exponent not in range(-64, 65):
            return self._intrinsic("pow", a, b)
        # Products vectorize and pow does not. Twice the precision makes them as accurate.
        if a.type == double and exponent not in (-1, 0, 1, 2):
            return self._compensated_power(a, int(exponent))
        product = _multiply_out(builder.fmul, builder.fpext(a, double), abs(int(exponent)))
        product = builder.fdiv(double(1), product) if exponent < 0 else product or double(1)
        return builder.fptrunc(product, a.type)

    def _compensated_power(self, a: Any, exponent: int) -> Any:
        """Multiply out a power in pairs of a double and the error that rounding it made."""
        builder, fma, one = self._builder, partial(self._intrinsic, "fma"), a.type(1)

        def multiply(first: Any, second: Any) -> Any:
            product = builder.fmul(first[0], second[0])
            error = fma(first[0], second[0], builder.fneg(product))
            return product, fma(first[0], second[1], fma(first[1], second[0], error))

        base = a, a.type(0)
        if exponent < 0:
            inverse = builder.fdiv(one, a)
            base = inverse, builder.fmul(fma(builder.fneg(inverse), a, one), inverse)
        power, error = _multiply_out(multiply, base, abs(exponent))
        is_ordinary = self._is(self._intrinsic("fabs", error), "<", self._intrinsic("fabs", power))
        return builder.select(is_ordinary, builder.fadd(power, error), power)

    def _float_sign(self, _: Operation, a: Any) -> Any:
        builder = self._builder
        sign = builder.select(self._is(a, "==", 0), a.type(0), a)  # NaN stays
        sign = builder.select(self._is(a, ">", 0), a.type(1), sign)
        return builder.select(self._is(a, "<", 0), a.type(-1), sign)

    def _float_cbrt(self, _: Operation, a: Any) -> Any:
        return self._libm("cbrt", a)

    def _float_int(self, operation: Operation, a: Any) -> Any:
        builder = self._builder
        whole = self._intrinsic(operation.rounding, a)
        is_held = builder.and_(self._is(whole, ">=", -(2.0**63)), self._is(whole, "<", 2.0**63))
        self._fail_if(builder.not_(is_held), NOT_AN_INTEGER)
        return builder.fptosi(whole, llvm.IntType(64))

    def _parts(self, a: Any) -> list[Any]:
        return [self._builder.extract_value(a, index) for index in range(2)]

    def _complex_sign(self, operation: Operation, a: Any) -> Any:
        builder, parts = self._builder, self._parts(a)
        size, number = self._libm("hypot", *parts), parts[0].type
        signs = []
        for part, other in parts, parts[::-1]:
            is_infinite = self._is(self._intrinsic("fabs", part), "==", math.inf)
            unit = self._intrinsic("copysign", number(1), part)
            is_alone = self._is(self._intrinsic("fabs", other), "!=", math.inf)
            limit = builder.select(is_alone, unit, number(math.nan))
            sign = builder.select(self._is(size, "==", 0), number(0), builder.fdiv(part, size))
            sign = builder.select(is_alone, sign, number(0))
            signs.append(builder.select(is_infinite, limit, sign))
        return cgutils.make_anonymous_struct(builder, signs)

    def _complex_power(self, operation: Operation, a: Any, b: Any) -> Any:
        """The steps of npy_cpow, which multiplies out a small whole exponent."""
        builder, dtype, exponent = self._builder, operation.inputs[0], operation.exponent
        one, (real, imaginary) = a.type([1, 0]), self._parts(b)

        def multiply(first: Any, second: Any, _: Any = None) -> Any:
            return self._apply(np.multiply, dtype, first, second)

        if exponent in (0.5, -1):
            return self._apply(np.sqrt if exponent == 0.5 else np.reciprocal, dtype, a)
        if exponent in range(100):
            return _multiply_out(multiply, a, int(exponent.real)) or one
        size = self._intrinsic("fabs", real)
        is_whole = builder.and_(
            self._is(size, "==", self._intrinsic("trunc", size)), self._is(imaginary, "==", 0)
        )
        result = cgutils.alloca_once(builder, a.type)
        with builder.if_else(builder.and_(is_whole, self._is(size, "<", 100))) as (small, other):
            with small:
                power = self._by_squaring(multiply, one, a, builder.fptoui(size, llvm.IntType(8)))
                inverse = self._apply(np.divide, dtype, one, power)
                builder.store(builder.select(self._is(real, "<", 0), inverse, power), result)
            with other:
                builder.store(self._complex_by_c(operation, a, b), result)
        is_zero = builder.not_(self.cast(a, kind_of(dtype), BOOL))
        of_zero = builder.select(self._is(real, ">", 0), a.type([0, 0]), a.type([math.nan] * 2))
        power = builder.select(is_zero, of_zero, builder.load(result))
        return builder.select(self.cast(b, kind_of(dtype), BOOL), power, one)

    def _complex_by_c(self, operation: Operation, *values: Any) -> Any:
        """On x86-64 and AArch64, C passes and returns a complex double as two doubles."""
        dtype, wide = operation.inputs[0], np.dtype("c16")
        name = _C_COMPLEX.get(getattr(operation.function, "__name__", ""), "pow")
        values = tuple(self.cast(each, kind_of(dtype), wide) for each in values)
        parts = [part for each in values for part in self._parts(each)]
        return self.cast(self._call("c" + name, values[0].type, *parts), types.complex128, dtype)


def _multiply_out(multiply: Any, base: Any, exponent: int) -> Any:
    """Return a power by squaring, or None for the empty product."""
    if exponent <= 1:
        return base if exponent else None
    root = _multiply_out(multiply, base, exponent // 2)
    square = multiply(root, root)
    return multiply(square, base) if exponent % 2 else square


def may_overflow(kind: Any, dtype: DType) -> bool:
    """Whether converting a variable of one type to a dtype needs a check."""
    return (
        isinstance(kind, Weak)
        and kind.python_type is int
        and not kind.is_index
        and dtype.kind in "iu"
        and dtype != kind.storage
    )
