"""Item-by-item loops, compiled once for each class of item size."""
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hal.native.vector cimport LINE, Lane, prefetch, read_once
from hal.runtime.machine cimport NEAR, STREAMED, Reach
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.transfer cimport copy_part, move_bytes
from hal.runtime.tuning cimport SHORTEST_STREAM


cdef extern from *:
    bint unlikely(bint) nogil

cdef enum:
    # How many scattered items ahead to fetch, and how much of each: the CPU finds the rest.
    LOOK_AHEAD = 8
    FETCHED_BYTES = 8 * LINE

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Lane

# These only tell the loops apart: an item is one word, two or four that may overlap, or longer.
cdef struct One:
    char unused
cdef struct Two:
    char unused
cdef struct Four:
    char unused
cdef struct Many:
    char unused

ctypedef fused Words:
    One
    Two
    Four
    Many

# And these, which sides have indices.
cdef struct Gather:
    char unused
cdef struct Scatter:
    char unused
cdef struct Both:
    char unused

ctypedef fused Sides:
    Gather
    Scatter
    Both


cdef struct Picking:
    Grid grid
    Picks picks


cdef inline void move_item(const Word* word, const Words* words, char* dst, const char* src,
                           int64_t size, Reach reach) noexcept nogil:
    cdef Word first, second, third, last
    if Words is Many:
        if reach == STREAMED:
            copy_part(dst, src, size, reach)
        else:
            move_bytes(dst, src, size)
    else:
        memcpy(&first, src, sizeof(Word))
        if Words is not One:
            memcpy(&last, src + size - sizeof(Word), sizeof(Word))
            if Words is Four:
                memcpy(&second, src + sizeof(Word), sizeof(Word))
                memcpy(&third, src + size - 2 * sizeof(Word), sizeof(Word))
                memcpy(dst + sizeof(Word), &second, sizeof(Word))
                memcpy(dst + size - 2 * sizeof(Word), &third, sizeof(Word))
            memcpy(dst + size - sizeof(Word), &last, sizeof(Word))
        memcpy(dst, &first, sizeof(Word))


cdef inline void fetch_item(const char* item, int64_t size) noexcept nogil:
    cdef int64_t offset = 0
    size = min(size, <int64_t>FETCHED_BYTES)
    while offset < size:
        prefetch(item + offset)
        offset += LINE
    prefetch(item + size - 1)


cdef inline void fetch_target(const char* item, int64_t size, Reach reach) noexcept nogil:
    """Fetch the lines of a destination that will not be streamed."""
    if reach == STREAMED and (<uint64_t>item | size) % LINE == 0:
        return
    if reach == STREAMED and size >= SHORTEST_STREAM:
        prefetch(item)
        prefetch(item + size - 1)
    else:
        fetch_item(item, size)


cdef inline void move_even(const Word* word, const Words* words, const Grid* grid, char* dst,
                           const char* src, int64_t rows, int64_t columns) noexcept nogil:
    cdef int64_t size = grid.itemsize, left, _row
    cdef int64_t dst_step = grid.column_strides[DST_SIDE], src_step = grid.column_strides[SRC_SIDE]
    cdef int64_t dst_gap = grid.row_strides[DST_SIDE] - columns * dst_step
    cdef int64_t src_gap = grid.row_strides[SRC_SIDE] - columns * src_step
    cdef Reach reach = grid.reach
    for _row in range(rows):
        left = columns
        if Words is One or Words is Two:
            while left >= 4:
                move_item(word, words, dst, src, size, reach)
                move_item(word, words, dst + dst_step, src + src_step, size, reach)
                move_item(word, words, dst + 2 * dst_step, src + 2 * src_step, size, reach)
                move_item(word, words, dst + 3 * dst_step, src + 3 * src_step, size, reach)
                dst += 4 * dst_step
                src += 4 * src_step
                left -= 4
        while left > 0:
            if Words is Many:
                if reach != NEAR and left > LOOK_AHEAD:
                    fetch_item(src + LOOK_AHEAD * src_step, size)
            move_item(word, words, dst, src, size, reach)
            dst += dst_step
            src += src_step
            left -= 1
        dst += dst_gap
        src += src_gap


cdef inline void move_pick(const Word* word, const Words* words, const Sides* sides,
                           const Picking* picking, char* dst, const char* src,
                           int64_t column) noexcept nogil:
    cdef uint64_t target = column, origin = column
    if Sides is not Gather:
        target = read_once(picking.picks.indices[DST_SIDE] + column)
        if unlikely(target >= picking.picks.limits[DST_SIDE]):
            return
    if Sides is not Scatter:
        origin = read_once(picking.picks.indices[SRC_SIDE] + column)
        if unlikely(origin >= picking.picks.limits[SRC_SIDE]):
            return
    move_item(word, words, dst + <int64_t>target * picking.grid.column_strides[DST_SIDE],
              src + <int64_t>origin * picking.grid.column_strides[SRC_SIDE], picking.grid.itemsize,
              picking.grid.reach)


cdef inline const char* guess_item(const Picking* picking, int side, const char* start,
                                   int64_t column) noexcept nogil:
    """Return an address that is good only for a prefetch, since its index is not checked."""
    return <char*>(<uint64_t>start
                   + picking.picks.indices[side][column] * picking.grid.column_strides[side])


cdef inline void move_picked(const Word* word, const Words* words, const Sides* sides,
                             const Grid* grid, char* dst, const char* src, int64_t rows,
                             int64_t columns, const Picks* picks) noexcept nogil:
    cdef Picking held  # stores cannot change a local copy, so it stays in registers
    cdef int64_t size = grid.itemsize, column, _row
    held.grid, held.picks = grid[0], picks[0]
    for _row in range(rows):
        column = 0
        if Words is One:
            while column + 4 <= columns:
                move_pick(word, words, sides, &held, dst, src, column)
                move_pick(word, words, sides, &held, dst, src, column + 1)
                move_pick(word, words, sides, &held, dst, src, column + 2)
                move_pick(word, words, sides, &held, dst, src, column + 3)
                column += 4
        while column < columns:
            if Words is Many:
                if held.grid.reach != NEAR and column + LOOK_AHEAD < columns:
                    if Sides is not Scatter:
                        fetch_item(guess_item(&held, SRC_SIDE, src, column + LOOK_AHEAD), size)
                    if Sides is not Gather:
                        fetch_target(guess_item(&held, DST_SIDE, dst, column + LOOK_AHEAD), size,
                                     held.grid.reach)
            move_pick(word, words, sides, &held, dst, src, column)
            column += 1
        dst += grid.row_strides[DST_SIDE]
        src += grid.row_strides[SRC_SIDE]


cdef inline void move_as(const Word* word, const Words* words, const Grid* grid, char* dst,
                         const char* src, int64_t rows, int64_t columns,
                         const Picks* picks) noexcept nogil:
    if picks == NULL:
        move_even(word, words, grid, dst, src, rows, columns)
    elif picks.indices[DST_SIDE] == NULL:
        move_picked(word, words, <Gather*>NULL, grid, dst, src, rows, columns, picks)
    elif picks.indices[SRC_SIDE] == NULL:
        move_picked(word, words, <Scatter*>NULL, grid, dst, src, rows, columns, picks)
    else:
        move_picked(word, words, <Both*>NULL, grid, dst, src, rows, columns, picks)


cdef inline void move_words(const Word* word, const Grid* grid, char* dst, const char* src,
                            int64_t rows, int64_t columns, const Picks* picks) noexcept nogil:
    if grid.itemsize == sizeof(Word):
        move_as(word, <One*>NULL, grid, dst, src, rows, columns, picks)
    else:
        move_as(word, <Two*>NULL, grid, dst, src, rows, columns, picks)


cdef void move_grid(const Grid* grid, char* dst, const char* src, int64_t rows, int64_t columns,
                    const Picks* picks) noexcept nogil:
    cdef int64_t size = grid.itemsize
    if size == 1:
        move_as(<uint8_t*>NULL, <One*>NULL, grid, dst, src, rows, columns, picks)
    elif size < 4:
        move_words(<uint16_t*>NULL, grid, dst, src, rows, columns, picks)
    elif size < 8:
        move_words(<uint32_t*>NULL, grid, dst, src, rows, columns, picks)
    elif size < 16:
        move_words(<uint64_t*>NULL, grid, dst, src, rows, columns, picks)
    elif size <= 32:
        move_words(<Lane*>NULL, grid, dst, src, rows, columns, picks)
    elif size <= 64:
        move_as(<Lane*>NULL, <Four*>NULL, grid, dst, src, rows, columns, picks)
    else:
        move_as(<Lane*>NULL, <Many*>NULL, grid, dst, src, rows, columns, picks)
