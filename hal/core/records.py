"""Tells the padding of a structured dtype from fields that a view has left out."""

from functools import lru_cache
from typing import Any

import numpy as np

type DType = np.dtype[Any]


def _members(dtype: DType) -> list[DType]:
    return [dtype[name].base for name in dtype.names or ()]


def _field_bytes(dtype: DType) -> int:
    if dtype.subdtype is not None:
        return _field_bytes(dtype.base) * int(np.prod(dtype.shape))
    if dtype.names is None:
        return dtype.itemsize
    return sum(_field_bytes(dtype[name]) for name in dtype.names)


def _is_part_of(dtype: DType, whole: DType) -> bool:
    return dtype == whole or any(_is_part_of(dtype, member) for member in _members(whole))


def _is_padded_as_in_c(dtype: DType) -> bool:
    if dtype.names is None:
        return True
    struct = np.dtype([(name, dtype[name]) for name in dtype.names], align=dtype.isalignedstruct)
    return struct == dtype and all(map(_is_padded_as_in_c, _members(dtype)))


@lru_cache(maxsize=64)
def leaves_out_fields(dtype: DType, whole: DType) -> bool:
    """Return whether the gaps in a view's items may hold data of the array that it is a view of."""
    if _field_bytes(dtype) >= dtype.itemsize or _is_part_of(dtype, whole):
        return False
    return whole.names is not None or not _is_padded_as_in_c(dtype)
