"""The types of NumPy's rules that numba lacks, and how they combine.

They exist only while hal infers types. `lowered` gives the type that numba compiles in their place.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.np.numpy_support import as_dtype, from_dtype

from hal.kernels.definition import DType

BOOL, INT64, UINT64, FLOAT64, COMPLEX128 = map(np.dtype, ("?", "i8", "u8", "f8", "c16"))
PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}  # by a dtype's kind


def fits(value: Any, dtype: DType) -> bool:
    """Whether a number is anything but a Python int outside the range of an integer dtype."""
    if type(value) is not int or dtype.kind not in "iu":
        return True
    return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


class Tracked(types.Hashable):
    """The base of the types below."""

    def __unliteral__(self) -> Any:
        """numba asks this of an item that goes into a list, a dict or an Optional."""
        return types.unliteral(lowered(self))


class Weak(Tracked):
    """A Python number, which takes the dtype of the other operand. It is held as `storage`.

    `value` is that of a constant. An index of a kernel, and any int computed from one, is too large
    for a narrow integer to be assumed to hold it, so it widens that integer instead.
    """

    def __init__(self, storage: DType, value: Any = None, is_index: bool = False) -> None:
        self.storage, self.value = storage, value
        self.is_index = is_index and storage.kind in "iu"
        self.python_type = PYTHON_TYPES[storage.kind]
        constant = "" if value is None else f" {value!r}"
        super().__init__(f"Python {storage}{' index' * self.is_index}{constant}")  # numba's key

    @classmethod
    def constant(cls, value: Any) -> "Weak":
        """Return the type of one Python number."""
        is_unsigned = type(value) is int and not fits(value, INT64) and fits(value, UINT64)
        return cls(UINT64 if is_unsigned else np.dtype(type(value)), value)

    @property
    def is_huge(self) -> bool:
        """Whether it is a constant that 64 bits cannot hold."""
        return not fits(self.value, self.storage)


class Merged(Weak):
    """A Python int on one path and a NumPy integer on another, held as an int64."""


class Half(Tracked):
    """float16, which NumPy makes of 8-bit integers. It is held as a float32 that was rounded."""


class Yielding(Tracked, types.IterableType):
    """An iterable or an iterator of numba's, whose items have a type that is tracked."""

    def __init__(self, base: Any, item: Any) -> None:
        self.base, self.item = base, item
        super().__init__(f"{base} of {item}")

    @property
    def iterator_type(self) -> Any:
        return self.base.iterator_type


HALF, INT, INDEX = Half("float16"), Weak(INT64), Weak(INT64, is_index=True)
MERGED = Merged(INT64)


def is_tuple(kind: Any) -> bool:
    """Whether a type is that of a tuple, named or not."""
    return isinstance(kind, types.BaseTuple)


def tuple_like(model: Any, items: list[Any]) -> Any:
    """Return the type of a tuple of the same class with other items."""
    named = getattr(model, "instance_class", None)
    if named and any(isinstance(each, Tracked) for each in items):
        return types.NamedTuple(items, named)  # from_types would lower them
    return types.BaseTuple.from_types(items, named)


def lowered(kind: Any) -> Any:
    """Return the type that numba compiles for one that may be, or may hold, a tracked one."""
    if isinstance(kind, Weak):
        if kind.is_huge:
            raise OverflowError(f"Python integer {kind.value} does not fit in 64 bits")
        return types.maybe_literal(kind.value) or from_dtype(kind.storage)
    if isinstance(kind, Yielding):
        return kind.base
    if isinstance(kind, types.Pair):
        return types.Pair(lowered(kind.first_type), lowered(kind.second_type))
    if is_tuple(kind) and (items := [lowered(each) for each in kind]) != list(kind):
        return tuple_like(kind, items)
    return types.float32 if kind == HALF else kind


def variable(kind: Any) -> Any:
    """Return a type without the values of the constants in it."""
    if isinstance(kind, Weak):
        return Weak(kind.storage, None, kind.is_index)
    return tuple_like(kind, [variable(each) for each in kind]) if is_tuple(kind) else kind


def of_value(value: Any, kind: Any) -> Any:
    """Return the type of a constant to which numba gives `kind`."""
    if type(value) in PYTHON_TYPES.values():
        return Weak.constant(value)
    if isinstance(value, tuple) and is_tuple(kind):
        return tuple_like(kind, [of_value(*pair) for pair in zip(value, kind, strict=True)])
    return kind


def weakened(kind: Any) -> Any:
    """Return the type of a result that Python gives as a Python number, or a tuple of them."""
    if is_tuple(kind):
        return tuple_like(kind, [weakened(each) for each in kind])
    if not is_number(kind):
        return kind
    dtype = dtype_of(kind)
    return Weak(dtype if dtype == UINT64 else np.dtype(PYTHON_TYPES[dtype.kind]))


def is_number(kind: Any) -> bool:
    """Whether a type is that of one number. None in its place is an error when it is used."""
    kind = kind.type if isinstance(kind, types.Optional) else kind
    return isinstance(kind, Weak | Half | types.Number | types.Boolean)


def dtype_of(kind: Any) -> DType:
    """Return the dtype of a number, or of the items of an array."""
    if isinstance(kind, Weak):
        return kind.storage
    if isinstance(kind, types.Optional | types.Array):
        return dtype_of(kind.type if isinstance(kind, types.Optional) else kind.dtype)
    return np.dtype("f2" if kind == HALF else as_dtype(kind))


def kind_of(dtype: DType) -> Any:
    """Return the type of a NumPy number."""
    return HALF if dtype.char == "e" else from_dtype(dtype)


def promotion_operands(kinds: list[Any]) -> list[Any]:
    """Return a dtype for each number, or its Python class if it adapts to the others."""
    typed = [dtype_of(each) for each in kinds if not isinstance(each, Weak)]
    is_narrow = all(each.kind in "biu" and each != UINT64 for each in typed)
    return [
        each.python_type
        if isinstance(each, Weak) and each.storage != BOOL and not (each.is_index and is_narrow)
        else dtype_of(each)
        for each in kinds
    ]


def common_dtype(kinds: list[Any]) -> DType:
    """Return what np.result_type gives for some numbers."""
    if all(isinstance(each, Weak) for each in kinds):
        order = [BOOL, INT64, UINT64, FLOAT64, COMPLEX128]
        return max((dtype_of(each) for each in kinds), key=order.index)
    operands = promotion_operands(kinds)
    return np.result_type(*(each() if isinstance(each, type) else each for each in operands))


def join(first: Any, second: Any) -> Any:
    """Return the type of a variable that holds one number or another, as after a branch."""
    if first == second:
        return first
    dtype = common_dtype([first, second])
    weak = [each for each in (first, second) if isinstance(each, Weak)]
    if len(weak) == 2:
        return Weak(dtype, None, first.is_index or second.is_index)
    if weak and not fits(weak[0].value, dtype):
        # In `-1 if bad else x`, Python would not make -1 into a uint8 either.
        return kind_of(dtype if dtype == UINT64 else INT64)
    return kind_of(dtype)


def join_values(first: Any, second: Any) -> Any:
    """Join for a variable whose dtype affects no result, so that a Python int need not fit it."""
    for one, other in (first, second), (second, first):
        dtype = dtype_of(other)
        if one == MERGED and dtype.kind in "biu":
            return MERGED
        if variable(one) == INT and isinstance(other, types.Integer):
            may_not_fit = (one.value or 0) < 0 if dtype == UINT64 else one.value is None
            if may_not_fit:
                return MERGED
    return join(first, second)
