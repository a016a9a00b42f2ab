"""Proofs that strided operands share no byte."""
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport llabs

from hal.runtime.nest cimport Nest


cdef void spread_along(Spread* spread, int64_t extent, int64_t stride) noexcept nogil:
    if extent > 1 and stride != 0:
        spread.low += min(stride, 0) * (extent - 1)
        spread.shape[spread.ndim], spread.strides[spread.ndim] = extent, llabs(stride)
        spread.ndim += 1


cdef void open_spread(Spread* spread, const Nest* nest, int side) noexcept nogil:
    cdef int axis
    spread.low, spread.itemsize, spread.ndim = nest.starts[side], nest.itemsize, 0
    for axis in range(nest.ndim):
        spread_along(spread, nest.shape[axis], nest.strides[side][axis])


cdef int64_t span_below(const Spread* spread, int64_t least, int64_t* period) noexcept nogil:
    """Return the bytes spanned by strides under `least`, and make `period` divide the others."""
    cdef int64_t stride, span = spread.itemsize
    cdef int axis
    for axis in range(spread.ndim):
        stride = spread.strides[axis]
        if stride < least:
            span += stride * (spread.shape[axis] - 1)
            continue
        while stride:
            period[0], stride = stride, period[0] % stride
    return span


cdef bint are_apart(const Spread* first, const Spread* second, int64_t least) noexcept nogil:
    """Whether the two take different parts of the period that strides from `least` up share."""
    cdef int64_t period = 0, distance = second.low - first.low
    cdef int64_t first_span = span_below(first, least, &period)
    cdef int64_t second_span = span_below(second, least, &period)
    if period == 0:
        return distance >= first_span or -distance >= second_span
    distance %= period
    if distance < 0:
        distance += period
    return first_span <= distance and distance + second_span <= period


cdef bint may_overlap(const Spread* first, const Spread* second) noexcept nogil:
    cdef int axis
    if are_apart(first, second, INT64_MAX):
        return False
    for axis in range(first.ndim):
        if are_apart(first, second, first.strides[axis]):
            return False
    for axis in range(second.ndim):
        if are_apart(first, second, second.strides[axis]):
            return False
    return True
