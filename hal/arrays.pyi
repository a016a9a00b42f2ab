from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias

from numpy.typing import DTypeLike, NDArray

_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Order: TypeAlias = Literal["C", "F"]

def empty(
    shape: _Shape, dtype: DTypeLike | None = None, order: _Order = "C", *, shared: bool = False
) -> NDArray[Any]: ...
def zeros(
    shape: _Shape, dtype: DTypeLike | None = None, order: _Order = "C", *, shared: bool = False
) -> NDArray[Any]: ...
def full(
    shape: _Shape,
    fill_value: object,
    dtype: DTypeLike | None = None,
    order: _Order = "C",
    *,
    shared: bool = False,
) -> NDArray[Any]: ...
def clone(src: object, order: _Order = "C", *, shared: bool = False) -> NDArray[Any]: ...
