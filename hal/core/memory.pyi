from types import EllipsisType
from typing import Any, NoReturn, SupportsIndex, final

import numpy as np

from hal._types import Shape

type _BasicIndex = SupportsIndex | slice | EllipsisType | None

@final
class BufferView:
    """A typed operand on a buffer of any device, or on a slot. It takes basic slicing."""
    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its items."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The number of items along each axis."""
    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes between items along each axis."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of items."""
    @property
    def nbytes(self) -> int:
        """The bytes in its items."""
    @property
    def T(self) -> BufferView:
        """The view with its axes reversed."""
    def transpose(self, *axes: Shape) -> BufferView:
        """Return the view with its axes permuted, as ndarray.transpose does."""
    def reshape(self, *shape: Shape) -> BufferView:
        """Return a C-contiguous view with another shape."""
    def __len__(self) -> int: ...
    def __getitem__(self, key: _BasicIndex | tuple[_BasicIndex, ...], /) -> BufferView: ...
    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn: ...
