from libc.stdint cimport int64_t

from hal.runtime.nest cimport MOST_AXES, Nest


# The bytes of one strided operand, with every stride positive.
cdef struct Spread:
    const char* low
    int64_t itemsize
    int ndim
    int64_t shape[MOST_AXES]
    int64_t strides[MOST_AXES]

cdef void open_spread(Spread* spread, const Nest* nest, int side) noexcept nogil
cdef void spread_along(Spread* spread, int64_t extent, int64_t stride) noexcept nogil
# False only if the two share no byte. It sees through views that interleave with a common period.
cdef bint may_overlap(const Spread* first, const Spread* second) noexcept nogil
