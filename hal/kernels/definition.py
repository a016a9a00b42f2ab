"""What the compiler knows of a decorated function, and what such a function may call."""

from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

type DType = np.dtype[Any]


class Options(NamedTuple):
    """How a function is compiled."""

    boundscheck: bool
    fastmath: bool
    cache: bool


class Definition:
    """A Python function, with how it is compiled."""

    def _define(self, function: FunctionType, options: Options) -> None:
        self.function = function
        self.options = options


def atomic_add(array: Any, index: int | tuple[int, ...], value: Any) -> Any:
    """In a kernel, add `value` to `array[index]` in one step and return what was there before."""
    before = array[index]
    array[index] = before + value
    return before
