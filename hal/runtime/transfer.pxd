from libc.stdint cimport int64_t
from libc.string cimport memmove

from hal.runtime.context cimport Context
from hal.runtime.machine cimport Reach
from hal.runtime.tuning cimport CHUNK_COST, share_cost


cdef enum:
    LONG_MOVE = 512  # up to here, memmove has no loop to get wrong

cdef void move_long(char* dst, const char* src, int64_t length) noexcept nogil


cdef inline void move_bytes(char* dst, const char* src, int64_t length) noexcept nogil:
    """Copy on the calling thread, with ordinary stores. The ranges may overlap."""
    if length <= LONG_MOVE:
        memmove(dst, src, length)
    else:
        move_long(dst, src, length)


# Likewise. `length` is a multiple of the pattern's, and the pattern lies outside the range.
cdef void fill_bytes(char* dst, int64_t length, const char* pattern,
                     int64_t pattern_length) noexcept nogil

# The same on the pool, with stores chosen by size. Not 0 if interrupted.
cdef int parallel_move(Context* context, char* dst, const char* src, int64_t length) noexcept nogil
cdef int parallel_fill(Context* context, char* dst, int64_t length, const char* pattern,
                       int64_t pattern_length) noexcept nogil

# One thread's part of a larger command, without overlap. With STREAMED, the caller owes an
# end_streaming.
cdef void copy_part(char* dst, const char* src, int64_t length, Reach reach) noexcept nogil
cdef void fill_part(char* dst, int64_t length, const char* pattern, int64_t pattern_length,
                    Reach reach) noexcept nogil


cdef inline bint is_small(int64_t cost) noexcept nogil:
    """Whether work is not worth offering to the pool."""
    return cost < share_cost() and cost <= CHUNK_COST
