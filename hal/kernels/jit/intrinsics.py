"""What hal adds to numba's language: atomic addition."""

from typing import Any

from numba.core import cgutils, types
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload

from hal.kernels.definition import atomic_add


def item_pointer(
    context: Any, builder: Any, kinds: Any, array: Any, index: Any, checked: bool
) -> Any:
    """Return the address of `array[index]`. `kinds` are the numba types of the two."""
    array_type, index_type = kinds
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, index), index_type, strict=True))
    else:
        parts = [(index, index_type)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    fields = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(
        context, builder, array_type, fields, indices, wraparound=checked, boundscheck=checked
    )


def _type_atomic_add(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = item_pointer(context, builder, (array, index), values[0], values[1], True)
        addend = context.cast(builder, values[2], value, array.dtype)
        operation = "fadd" if isinstance(array.dtype, types.Float) else "add"
        return builder.atomic_rmw(operation, pointer, addend, "monotonic")

    return array.dtype(array, index, value), emit


def _choose_atomic_add(array, index, value):  # type: ignore[no-untyped-def]  # numba matches these
    if not (
        isinstance(array, types.Array) and isinstance(array.dtype, types.Integer | types.Float)
    ):
        raise TypingError(f"atomic_add needs an array of integers or floats, not {array}")
    if not array.mutable:
        raise TypingError("atomic_add cannot write to a readonly array")
    parts = index if isinstance(index, types.BaseTuple) else [index]
    if len(parts) != array.ndim or not all(isinstance(part, types.Integer) for part in parts):
        raise TypingError(f"atomic_add needs {array.ndim} integer indices, not {index}")
    allowed = types.Integer | types.Boolean
    if not isinstance(
        value, allowed | types.Float if array.dtype in types.real_domain else allowed
    ):
        raise TypingError(f"atomic_add cannot add {value} to {array.dtype}")
    return lambda array, index, value: _atomic_add(array, index, value)


_atomic_add = intrinsic(_type_atomic_add)
overload(atomic_add)(_choose_atomic_add)
