from libc.stdint cimport int64_t, uint8_t

from hal.native.vector cimport LANE, MOST_SHUFFLE_INPUTS
from hal.runtime.context cimport Context
from hal.runtime.grid cimport Grid
from hal.runtime.machine cimport Reach
from hal.runtime.nest cimport Axis, Nest


cdef enum Method:
    ITEMS      # one by one
    PIECES     # a tile is part of one long item
    FILLS      # each row repeats one item
    TRANSPOSE  # rows are contiguous in the destination, columns in the source
    STAGED     # the same, by way of the thread's scratch
    SHUFFLE    # each column is a pixel of a few small items, contiguous in the destination


# Gathers `group` pixels into one lane.
cdef struct Shuffle:
    Axis channels  # the items of a pixel
    int64_t group
    int64_t offset  # from a group's first item to its first input
    int64_t pitch
    int64_t spare  # a group's loads and store stay within this many pixels
    int inputs
    uint8_t masks[MOST_SHUFFLE_INPUTS][LANE]


# A copy cut into tiles of two dimensions, which may be done in any order.
cdef struct Tiling:
    Nest nest  # once planned, its items are tiles; its last two axes cut the rows and the columns
    Method method
    Grid grid
    int64_t rows
    int64_t columns
    int64_t tile_rows
    int64_t tile_columns
    int row_axis
    int column_axis
    int64_t tile_count
    int64_t cost
    Shuffle shuffle

# Plans the copy in `tiling.nest`. Here and below, that has been simplified.
cdef void plan_tiles(Tiling* tiling, Reach reach) noexcept nogil
# Copies tiles [first, end), with each side moved by an offset. With STREAMED, the caller owes an
# end_streaming.
cdef void copy_tiles(const Tiling* tiling, int64_t dst_offset, int64_t src_offset, int64_t first,
                     int64_t end) noexcept nogil
# Plans and copies `tiling.nest` on this thread alone.
cdef void copy_nest_here(Tiling* tiling) noexcept nogil

# These run on the pool, between layouts that share no byte. Not 0 if interrupted.
cdef int copy_nest(Context* context, Tiling* tiling) noexcept nogil
# Strides are in bytes; NULL strides mean C order.
cdef int copy_strided(Context* context, char* dst, const int64_t* dst_strides, const char* src,
                      const int64_t* src_strides, int ndim, const int64_t* shape,
                      int64_t itemsize) noexcept nogil


cdef inline int64_t count_pieces(int64_t extent, int64_t piece) noexcept nogil:
    return 1 if extent <= piece else (extent + piece - 1) // piece
