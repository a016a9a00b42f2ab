from collections.abc import Iterable
from typing import Any, SupportsIndex, overload

from numpy.typing import NDArray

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
def stack[Out](
    arrays: Iterable[object],
    axis: SupportsIndex = 0,
    out: Out = ...,
    *,
    shared: bool = False,
    wait: bool = True,
) -> Out:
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
def concatenate[Out](
    arrays: Iterable[object],
    axis: SupportsIndex | None = 0,
    out: Out = ...,
    *,
    shared: bool = False,
    wait: bool = True,
) -> Out:
    """Join arrays along an axis that they have, or flat if that is None, as np.concatenate does.

    Returns `out`, or a new ndarray in C order. See `empty` for `shared`.
    """
