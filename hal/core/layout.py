"""What a kernel takes: bindings with their access, and typed constants."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAliasType, TypeVar, get_args, get_origin

import numpy as np

from hal.core.errors import InvalidArgumentError
from hal.core.flags import MemoryAccess

if TYPE_CHECKING:
    # Inside a kernel a binding is an array, and that is what an editor should see.
    type In[Item: np.generic] = np.ndarray[Any, np.dtype[Item]]
    type Out[Item: np.generic] = np.ndarray[Any, np.dtype[Item]]
    type InOut[Item: np.generic] = np.ndarray[Any, np.dtype[Item]]
else:

    class In[Item: np.generic]:
        """An array that a kernel only reads: `In[np.float32]`, or `In` for any dtype."""

    class Out[Item: np.generic]:
        """An array that a kernel writes. Items that it does not write keep their values."""

    class InOut[Item: np.generic]:
        """An array that a kernel reads and writes."""


class Binding(NamedTuple):
    """Memory that a kernel works on."""

    access: MemoryAccess
    dtype: np.dtype[Any] | None = None  # None takes any
    alignment: int = 1  # raised to the dtype's own
    name: str = ""
    strided: bool = False  # the kernel follows strides, so it needs no contiguous copy
    # Takes the place of `dtype` for a typed operand: given its dtype and shape, it may raise.
    check: Callable[[np.dtype[Any], tuple[int, ...]], None] | None = None


class Constant(NamedTuple):
    """A scalar that a kernel is given."""

    dtype: np.dtype[Any] | None  # None only in a kernel that is compiled for each call's types
    offset: int | None = None  # in bytes; None puts it where a C struct would
    name: str = ""


type Parameter = Binding | Constant

_READ, _WRITE = MemoryAccess.READ, MemoryAccess.WRITE
_ACCESS: dict[object, MemoryAccess] = {In: _READ, Out: _WRITE, InOut: _READ | _WRITE}
_ACCESS_WORDS = {"in": _READ, "out": _WRITE, "inout": _READ | _WRITE}


def unaliased(declared: Any) -> Any:
    """Return what the name of a `type` statement stands for, and anything else as it is."""
    origin = get_origin(declared)
    if not isinstance(origin, TypeAliasType):
        return unaliased(declared.__value__) if isinstance(declared, TypeAliasType) else declared
    # The value takes its parameters in the order in which it uses them, not the alias's.
    given = {each: getattr(each, "__default__", None) for each in origin.__type_params__}
    given.update(zip(origin.__type_params__, get_args(declared), strict=False))
    value = origin.__value__
    if isinstance(value, TypeVar):
        return unaliased(given[value])
    used = value.__parameters__ if get_origin(value) else ()
    return unaliased(value[tuple(given[each] for each in used)] if used else value)


def to_parameter(declared: Any, name: str = "") -> Parameter:
    """Return the parameter that `In[dtype]`, `Out[dtype]`, `InOut[dtype]` or a dtype declares."""
    declared = unaliased(declared)
    if isinstance(declared, Binding | Constant):
        return declared
    marker = get_origin(declared) or declared
    if isinstance(marker, type) and marker in _ACCESS:
        items = get_args(declared)
        return Binding(_ACCESS[marker], _item_dtype(items[0], name) if items else None, name=name)
    return Constant(_constant_dtype(declared, name), name=name)


def to_layout(declared: str | Iterable[Any]) -> tuple[Parameter, ...]:
    """Return the parameters in a list of declarations, or in text like "out float32 y, int32 n"."""
    if not isinstance(declared, str):
        return tuple(to_parameter(each) for each in declared)
    if not declared.strip():
        return ()
    return tuple(_parse_parameter(text) for text in declared.split(","))


def _parse_parameter(text: str) -> Parameter:
    words = text.split()
    access = _ACCESS_WORDS.get(words[0]) if words else None
    if access is not None:
        words = words[1:] or ["void"]
    if not 1 <= len(words) <= 2:
        raise InvalidArgumentError(
            f"cannot read the parameter {text.strip()!r}: expected '[in|out|inout] dtype [name]'"
        )
    name = words[1] if len(words) == 2 else ""
    if access is None:
        return Constant(_constant_dtype(words[0], name), name=name)
    return Binding(access, None if words[0] == "void" else _item_dtype(words[0], name), name=name)


def _item_dtype(declared: Any, name: str) -> np.dtype[Any]:
    declared = unaliased(getattr(declared, "__forward_arg__", declared))  # In["float32"]
    if declared in ("float", "int", "long"):
        raise InvalidArgumentError(
            f"the type {declared!r} has one size in C and may have another in NumPy: "
            "give the bits, as in 'float32'"
        )
    dtype: np.dtype[Any] = np.dtype(declared)
    if declared is None or dtype.hasobject or dtype.itemsize == 0:
        raise TypeError(
            f"{name or 'a parameter'} is declared {declared!r}, which is no plain dtype"
        )
    return dtype


def _constant_dtype(declared: Any, name: str) -> np.dtype[Any]:
    dtype = _item_dtype(declared, name)
    if dtype.kind not in "biufc" or not dtype.isnative:
        raise TypeError(f"{name or 'a constant'} is declared {dtype}, which is not a native number")
    return dtype
