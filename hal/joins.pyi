from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeVar, overload

from numpy.typing import NDArray

_Out = TypeVar("_Out")

@overload
def stack(
    arrays: Iterable[object],
    axis: SupportsIndex = 0,
    out: None = None,
    *,
    shared: bool = False,
    wait: bool = True,
) -> NDArray[Any]:
    """Join arrays of one shape along a new axis, as np.stack does.

    Returns `out`, or a new ndarray in C order. See `empty` for `shared`.
    """

@overload
def stack(
    arrays: Iterable[object],
    axis: SupportsIndex = 0,
    out: _Out = ...,
    *,
    shared: bool = False,
    wait: bool = True,
) -> _Out:
    """Join arrays of one shape along a new axis, as np.stack does.

    Returns `out`, or a new ndarray in C order. See `empty` for `shared`.
    """

@overload
def concatenate(
    arrays: Iterable[object],
    axis: SupportsIndex | None = 0,
    out: None = None,
    *,
    shared: bool = False,
    wait: bool = True,
) -> NDArray[Any]:
    """Join arrays along an axis that they have, or flat if that is None, as np.concatenate does.

    Returns `out`, or a new ndarray in C order. See `empty` for `shared`.
    """

@overload
def concatenate(
    arrays: Iterable[object],
    axis: SupportsIndex | None = 0,
    out: _Out = ...,
    *,
    shared: bool = False,
    wait: bool = True,
) -> _Out:
    """Join arrays along an axis that they have, or flat if that is None, as np.concatenate does.

    Returns `out`, or a new ndarray in C order. See `empty` for `shared`.
    """
