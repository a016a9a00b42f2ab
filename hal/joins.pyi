from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeVar, overload

from numpy.typing import NDArray

_Out = TypeVar("_Out")

@overload
def stack(
    arrays: Iterable[object], axis: SupportsIndex = 0, out: None = None, *, shared: bool = False
) -> NDArray[Any]: ...
@overload
def stack(
    arrays: Iterable[object], axis: SupportsIndex = 0, out: _Out = ..., *, shared: bool = False
) -> _Out: ...
@overload
def concatenate(
    arrays: Iterable[object],
    axis: SupportsIndex | None = 0,
    out: None = None,
    *,
    shared: bool = False,
) -> NDArray[Any]: ...
@overload
def concatenate(
    arrays: Iterable[object],
    axis: SupportsIndex | None = 0,
    out: _Out = ...,
    *,
    shared: bool = False,
) -> _Out: ...
