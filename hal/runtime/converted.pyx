"""Copies of a tile of items that change their type or byte order on the way.

Long rows of the commonest numbers are converted in one pass. All the rest goes through the stack,
since hal's full set of casts takes only aligned items that lie side by side.
"""
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from hal.native.vector cimport LANE, Lane
from hal.runtime.casts cimport (
    DOUBLE, FLOAT, INT8, INT16, INT32, INT64, NOT_A_NUMBER, UINT8, UINT16, UINT32, UINT64,
    cast_numbers, swap_bytes,
)
from hal.runtime.grid cimport Grid, move_grid
from hal.runtime.machine cimport NEAR, path
from hal.runtime.nest cimport (
    Axis, Cursor, Nest, advance, arrange_axes, count_items, open_nest, push_axes, push_axis, seek,
    simplify, take_axis,
)
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.strided cimport Tiling, copy_nest_here
from hal.runtime.tuning cimport MIN_CONVERTED_ROW, TILE_BYTES


cdef extern from * nogil:
    uint64_t reverse_bytes "__builtin_bswap64"(uint64_t)

ctypedef fused Source:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double

# A signed result has the bits of the unsigned one.
ctypedef fused Result:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double


cdef union Staging:
    Lane alignment
    char items[TILE_BYTES]


cdef inline void move_item(const Result* result_type, const Source* source_type, bint swaps,
                           char* dst, const char* src) noexcept nogil:
    cdef Source item
    memcpy(&item, src, sizeof(Source))
    cdef Result result = <Result>item
    if Result is Source and Result is not float and Result is not double:
        if swaps:
            result = reverse_bytes(item) >> (64 - 8 * sizeof(Result))
    memcpy(dst, &result, sizeof(Result))


cdef inline void move_items(Result* result, const Source* source, bint swaps,
                            Axis row) noexcept nogil:
    cdef int64_t dst_step = row.strides[DST_SIDE], src_step = row.strides[SRC_SIDE]
    cdef char* dst = <char*>result
    cdef const char* src = <const char*>source
    cdef int64_t _step
    for _step in range(row.extent // 4):
        move_item(result, source, swaps, dst, src)
        move_item(result, source, swaps, dst + dst_step, src + src_step)
        move_item(result, source, swaps, dst + 2 * dst_step, src + 2 * src_step)
        move_item(result, source, swaps, dst + 3 * dst_step, src + 3 * src_step)
        dst, src = dst + 4 * dst_step, src + 4 * src_step
    for _step in range(row.extent % 4):
        move_item(result, source, swaps, dst, src)
        dst, src = dst + dst_step, src + src_step


cdef void cast_row_from(char* dst, const Format* format, const Source* src,
                        Axis row) noexcept nogil:
    if format.number == FLOAT:
        move_items(<float*>dst, src, False, row)
    elif format.number == DOUBLE:
        move_items(<double*>dst, src, False, row)
    elif Source is not float and Source is not double:
        if format.itemsize == 1:
            move_items(<uint8_t*>dst, src, False, row)
        elif format.itemsize == 2:
            move_items(<uint16_t*>dst, src, False, row)
        elif format.itemsize == 4:
            move_items(<uint32_t*>dst, src, False, row)
        else:
            move_items(<uint64_t*>dst, src, False, row)


cdef void cast_row(char* dst, const Format* dst_format, const char* src, const Format* src_format,
                   Axis row) noexcept nogil:
    """Both must be integers, floats or doubles."""
    if src_format.number == INT8:
        cast_row_from(dst, dst_format, <const int8_t*>src, row)
    elif src_format.number == INT16:
        cast_row_from(dst, dst_format, <const int16_t*>src, row)
    elif src_format.number == INT32:
        cast_row_from(dst, dst_format, <const int32_t*>src, row)
    elif src_format.number == INT64:
        cast_row_from(dst, dst_format, <const int64_t*>src, row)
    elif src_format.number == UINT8:
        cast_row_from(dst, dst_format, <const uint8_t*>src, row)
    elif src_format.number == UINT16:
        cast_row_from(dst, dst_format, <const uint16_t*>src, row)
    elif src_format.number == UINT32:
        cast_row_from(dst, dst_format, <const uint32_t*>src, row)
    elif src_format.number == UINT64:
        cast_row_from(dst, dst_format, <const uint64_t*>src, row)
    elif src_format.number == FLOAT:
        cast_row_from(dst, dst_format, <const float*>src, row)
    else:
        cast_row_from(dst, dst_format, <const double*>src, row)


# For items of 2, 4 and 8 bytes, at unit // 4: the shuffle that reverses each.
cdef uint8_t swap_masks[3][LANE]
for rank in range(3):
    swap_masks[rank] = [byte ^ ((2 << rank) - 1) for byte in range(LANE)]


cdef void swap_row(char* dst, const char* src, int unit, Axis row) noexcept nogil:
    """Reverse the bytes of items of 2, 4 or 8."""
    cdef int64_t lanes = row.extent * unit // LANE
    if row.strides[DST_SIDE] == row.strides[SRC_SIDE] == unit and path.shuffle != NULL:
        path.shuffle(dst, LANE, src, LANE, 0, swap_masks[unit // 4], 1, lanes)
        dst, src = dst + lanes * LANE, src + lanes * LANE
        row.extent -= lanes * LANE // unit
    if unit == 2:
        move_items(<uint16_t*>dst, <const uint16_t*>src, True, row)
    elif unit == 4:
        move_items(<uint32_t*>dst, <const uint32_t*>src, True, row)
    else:
        move_items(<uint64_t*>dst, <const uint64_t*>src, True, row)


cdef inline bint is_aligned(uint64_t bits, int64_t itemsize) noexcept nogil:
    return bits & (min(itemsize & -itemsize, <int64_t>LANE) - 1) == 0


cdef bint has_packed_rows(const Nest* nest, int side, int64_t itemsize) noexcept nogil:
    cdef uint64_t bits = <uint64_t>nest.starts[side]
    cdef int axis
    for axis in range(nest.ndim):
        bits |= nest.strides[side][axis]
    return nest.strides[side][nest.ndim - 1] == itemsize and is_aligned(bits, itemsize)


cdef bint converted_by_rows(Nest* nest, const Format* dst, const Format* src) noexcept nogil:
    """Convert in one pass if there is a loop for that, and otherwise change nothing."""
    if nest.ndim == 0 or nest.shape[nest.ndim - 1] < MIN_CONVERTED_ROW:
        return False
    cdef int axis, unit = src.swap or dst.swap
    for axis in range(nest.ndim - 1):  # packing has vector loops for a transpose
        if 0 < llabs(nest.strides[SRC_SIDE][axis]) < llabs(nest.strides[SRC_SIDE][nest.ndim - 1]):
            return False
    cdef bint writes_densely = has_packed_rows(nest, DST_SIDE, dst.itemsize)
    cdef bint is_dense = writes_densely and has_packed_rows(nest, SRC_SIDE, src.itemsize)
    if unit:  # where only the source has gaps, packing it lets the swap use vectors
        if src.number != NOT_A_NUMBER or not unit == src.itemsize <= 8 or writes_densely > is_dense:
            return False
    elif not is_dense and max(src.number, dst.number) > DOUBLE:
        return False
    cdef Axis row = take_axis(nest, nest.ndim - 1)
    cdef Cursor cursor
    cdef char* target
    cdef const char* items
    cdef int64_t _row
    seek(&cursor, nest, 0)
    for _row in range(count_items(nest)):
        target = nest.starts[DST_SIDE] + cursor.offsets[DST_SIDE]
        items = nest.starts[SRC_SIDE] + cursor.offsets[SRC_SIDE]
        if unit:
            swap_row(target, items, unit, row)
        elif is_dense:
            cast_numbers(target, dst.number, items, src.number, row.extent)
        else:
            cast_row(target, dst, items, src, row)
        advance(&cursor, nest)
    return True


cdef bint is_packed(const Nest* nest, int side, int64_t itemsize) noexcept nogil:
    """Whether a side's items are aligned, and lie side by side in the order of the axes."""
    cdef int64_t stride = itemsize
    cdef int axis
    for axis in range(nest.ndim - 1, -1, -1):
        if nest.strides[side][axis] != stride:
            return False
        stride *= nest.shape[axis]
    return is_aligned(<uint64_t>nest.starts[side], itemsize)


cdef void pack_side(Nest* nest, int side, char* packed, int64_t itemsize) noexcept nogil:
    cdef int axis
    nest.starts[side] = packed
    for axis in range(nest.ndim - 1, -1, -1):
        nest.strides[side][axis] = itemsize
        itemsize *= nest.shape[axis]


cdef void copy_packed(const Nest* nest, int packed_side, char* packed,
                      int64_t itemsize) noexcept nogil:
    """Copy the nest's items, with `packed` in the place of one side."""
    cdef Tiling tiling
    open_nest(&tiling.nest, nest.starts[DST_SIDE], nest.starts[SRC_SIDE], itemsize)
    push_axes(&tiling.nest, nest.ndim, nest.shape, nest.strides[DST_SIDE], nest.strides[SRC_SIDE])
    pack_side(&tiling.nest, packed_side, packed, itemsize)
    simplify(&tiling.nest)
    copy_nest_here(&tiling)


cdef void convert_on_stack(Nest* nest, const Format* dst, const Format* src) noexcept nogil:
    cdef Staging before, after
    cdef int64_t count = count_items(nest)
    cdef char* items = nest.starts[SRC_SIDE]
    cdef char* target = (nest.starts[DST_SIDE] if is_packed(nest, DST_SIDE, dst.itemsize)
                         else &after.items[0])
    cdef char* native = &before.items[0] if src.number != NOT_A_NUMBER else target
    if not is_packed(nest, SRC_SIDE, src.itemsize):
        copy_packed(nest, DST_SIDE, before.items, src.itemsize)
        items = before.items
        pack_side(nest, SRC_SIDE, items, src.itemsize)
        arrange_axes(nest)
        if converted_by_rows(nest, dst, src):
            return
    if src.swap:
        swap_bytes(native, items, count * src.itemsize, src.swap)
        items = native
    if src.number != NOT_A_NUMBER:
        cast_numbers(target, dst.number, items, src.number, count)
        items = target
    if dst.swap:
        swap_bytes(target, items, count * dst.itemsize, dst.swap)
        items = target
    if items != nest.starts[DST_SIDE]:
        copy_packed(nest, SRC_SIDE, items, dst.itemsize)


cdef void convert_in_slices(Nest* nest, const Format* dst, const Format* src) noexcept nogil:
    """Cut the nest along its outer axes into slices that fit on the stack."""
    cdef int64_t capacity = TILE_BYTES // max(dst.itemsize, src.itemsize)
    cdef int64_t _outer, first, inner_items = 1
    cdef int side, axis = nest.ndim - 1, ndim = nest.ndim
    cdef Cursor cursor
    cdef Nest part
    while axis >= 0 and inner_items * nest.shape[axis] <= capacity:
        inner_items *= nest.shape[axis]
        axis -= 1
    if axis < 0:
        convert_on_stack(nest, dst, src)
        return
    cdef int64_t thickness = capacity // inner_items
    nest.ndim = axis  # the cursor walks the axes outside the one that is cut
    seek(&cursor, nest, 0)
    for _outer in range(count_items(nest)):
        first = 0
        while first < nest.shape[axis]:
            open_nest(&part, nest.starts[DST_SIDE], nest.starts[SRC_SIDE], 0)
            for side in range(2):
                part.starts[side] += cursor.offsets[side] + first * nest.strides[side][axis]
            push_axis(&part, min(thickness, nest.shape[axis] - first),
                      nest.strides[DST_SIDE][axis], nest.strides[SRC_SIDE][axis])
            push_axes(&part, ndim - axis - 1, &nest.shape[axis + 1],
                      &nest.strides[DST_SIDE][axis + 1], &nest.strides[SRC_SIDE][axis + 1])
            convert_on_stack(&part, dst, src)
            first += thickness
        advance(&cursor, nest)


cdef void convert_nest(Nest* nest, const Format* dst, const Format* src) noexcept nogil:
    arrange_axes(nest)
    if not converted_by_rows(nest, dst, src):
        convert_in_slices(nest, dst, src)


cdef void cast_short_rows(char* dst, int64_t dst_pitch, const Format* dst_format, const char* src,
                          const Format* src_format, int64_t rows, int64_t pitch, int64_t first,
                          int64_t width) noexcept nogil:
    cdef Staging cast
    cdef Grid grid
    cdef Axis column
    if pitch == 1 and max(src_format.number, dst_format.number) <= DOUBLE:
        column.extent = rows
        column.strides[DST_SIDE], column.strides[SRC_SIDE] = dst_pitch, src_format.itemsize
        cast_row(dst, dst_format, src, src_format, column)
        return
    cast_numbers(cast.items, dst_format.number, src, src_format.number, rows * pitch)
    grid.itemsize, grid.reach = width * dst_format.itemsize, NEAR
    grid.row_strides[DST_SIDE] = grid.row_strides[SRC_SIDE] = 0
    grid.column_strides[DST_SIDE] = dst_pitch
    grid.column_strides[SRC_SIDE] = pitch * dst_format.itemsize
    move_grid(&grid, dst, cast.items + first * dst_format.itemsize, 1, rows, NULL)
