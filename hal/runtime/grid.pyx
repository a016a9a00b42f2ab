"""Item-by-item loops, compiled once for each class of item size."""
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from hal.native.vector cimport LINE, Lane, prefetch, read_once
from hal.runtime.machine cimport NEAR, STREAMED, Reach
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.transfer cimport copy_part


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


cdef inline void move_item(const Word* word, const Words* words, char* dst, const char* src,
                           int64_t size, Reach reach) noexcept nogil:
    cdef Word first, second, third, last
    if Words is Many:
        if reach == STREAMED:
            copy_part(dst, src, size, reach)
        else:
            memmove(dst, src, size)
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


cdef inline void move_picked(const Word* word, const Words* words, const Grid* grid, char* dst,
                             const char* src, int64_t rows, int64_t columns,
                             const Picks* picks) noexcept nogil:
    cdef int64_t size = grid.itemsize, column, _row
    cdef int64_t dst_step = grid.column_strides[DST_SIDE], src_step = grid.column_strides[SRC_SIDE]
    cdef const uint64_t* dst_indices = picks.indices[DST_SIDE]
    cdef const uint64_t* src_indices = picks.indices[SRC_SIDE]
    cdef uint64_t dst_limit = picks.limits[DST_SIDE], src_limit = picks.limits[SRC_SIDE]
    cdef uint64_t target, origin
    cdef Reach reach = grid.reach
    for _row in range(rows):
        for column in range(columns):
            if Words is Many:
                if reach != NEAR and column + LOOK_AHEAD < columns:
                    fetch_item(src + src_indices[column + LOOK_AHEAD] * src_step, size)
            target, origin = read_once(dst_indices + column), read_once(src_indices + column)
            if target < dst_limit and origin < src_limit:
                move_item(word, words, dst + <int64_t>target * dst_step,
                          src + <int64_t>origin * src_step, size, reach)
        dst += grid.row_strides[DST_SIDE]
        src += grid.row_strides[SRC_SIDE]


cdef inline void move_as(const Word* word, const Words* words, const Grid* grid, char* dst,
                         const char* src, int64_t rows, int64_t columns,
                         const Picks* picks) noexcept nogil:
    if picks == NULL:
        move_even(word, words, grid, dst, src, rows, columns)
    else:
        move_picked(word, words, grid, dst, src, rows, columns, picks)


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
