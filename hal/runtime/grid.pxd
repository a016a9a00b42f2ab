# The item-by-item loops under every strided and indexed copy.
from libc.stdint cimport int64_t, uint64_t

from hal.runtime.machine cimport Reach


# Arrays of two are by side. Items go row by row, and each is read whole before it is written.
cdef struct Grid:
    int64_t itemsize
    int64_t row_strides[2]
    int64_t column_strides[2]
    Reach reach


# Column k is column indices[side][k] of each side, and is left out unless both are in range.
# Another thread may be changing them. One side's may be NULL, which stands for k.
cdef struct Picks:
    const uint64_t* indices[2]
    uint64_t limits[2]

# `picks` may be NULL. With STREAMED, the caller owes an end_streaming.
cdef void move_grid(const Grid* grid, char* dst, const char* src, int64_t rows, int64_t columns,
                    const Picks* picks) noexcept nogil
