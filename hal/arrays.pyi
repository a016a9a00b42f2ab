from typing import Any, Literal

from numpy.typing import DTypeLike, NDArray

from hal._types import Operand, Shape

type _Order = Literal["C", "F"]

def empty(
    shape: Shape, dtype: DTypeLike | None = None, order: _Order = "C", *, shared: bool = False
) -> NDArray[Any]:
    """Return an array that may hold old bytes, as np.empty does, on warm and aligned memory.

    With `shared`, the array and its views reach other processes through multiprocessing
    without a copy.
    """

def zeros(
    shape: Shape, dtype: DTypeLike | None = None, order: _Order = "C", *, shared: bool = False
) -> NDArray[Any]:
    """Return an array of zeros, as np.zeros does. See `empty`."""

def full(
    shape: Shape,
    fill_value: object,
    dtype: DTypeLike | None = None,
    order: _Order = "C",
    *,
    shared: bool = False,
) -> NDArray[Any]:
    """Return an array filled as `array[...] = fill_value` would fill it. See `empty`.

    Without `dtype` it has that of the value.
    """

def clone(
    src: Operand, order: _Order = "C", *, shared: bool = False, wait: bool = True
) -> NDArray[Any]:
    """Return a contiguous copy of any operand as an ndarray. See `empty`.

    Untyped memory, such as a Buffer or bytes, gives one axis of uint8.
    """
