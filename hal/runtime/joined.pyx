"""Copies of many arrays into one, as a single job."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from hal.native.fenv cimport take_flags
from hal.native.sync cimport or_seq
from hal.native.vector cimport LINE, end_streaming
from hal.runtime.casts cimport cast_numbers
from hal.runtime.context cimport Context, is_interrupted
from hal.runtime.converted cimport cast_short_rows, convert_nest
from hal.runtime.grid cimport Grid, move_grid
from hal.runtime.machine cimport STREAMED, Reach, cached_bytes, reach_of
from hal.runtime.nest cimport MOST_AXES, open_nest, push_axes, simplify
from hal.runtime.pool cimport parallel_for
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.strided cimport Tiling, copy_nest_here, copy_strided, count_pieces
from hal.runtime.transfer cimport copy_part
from hal.runtime.tuning cimport (
    BOX_BYTES, CHUNK_COST, COMMAND_COST, ITEM_COST, NARROW_BYTES, PART_ITEMS, TILE_BYTES,
)


# In C order the destination is rows of bytes, and each piece is a band of its columns.
cdef struct Bands:
    Join* join
    int64_t step  # the columns for one position along the joined axis
    int64_t rows
    int64_t columns
    int64_t tile_rows
    int64_t tile_columns
    Reach reach


# In any layout the destination is boxes of one shape, each filled from the pieces that it meets.
cdef struct Boxes:
    Join* join
    int64_t extents[MOST_AXES]
    int dst_order[MOST_AXES]  # the axes, from the least stride to the greatest


cdef struct Strided:
    const Join* join
    Context* context


cdef inline int64_t start_of(const Join* join, int64_t piece) noexcept nogil:
    return join.pieces[piece - 1].end if piece else 0


cdef int64_t find_piece(const Join* join, int64_t position) noexcept nogil:
    cdef int64_t middle, low = 0, high = join.count - 1
    while low < high:
        middle = (low + high) // 2
        if join.pieces[middle].end > position:
            high = middle
        else:
            low = middle + 1
    return low


cdef inline void clear_flags(const Join* join) noexcept nogil:
    if join.watched:
        take_flags(join.watched)


cdef inline void collect_flags(Join* join) noexcept nogil:
    cdef int flags = take_flags(join.watched) if join.watched else 0
    if flags:
        or_seq(&join.raised, flags)


cdef void cast_rectangle(const Bands* bands, const Piece* piece, char* dst, int64_t row,
                         int64_t rows, int64_t pitch, int64_t first, int64_t width) noexcept nogil:
    """Cast columns [first, first + width) of a piece's `pitch`, all in bytes after the cast."""
    cdef const Format* format = &bands.join.format
    cdef bint is_narrow = rows > 1 and pitch < NARROW_BYTES and rows * pitch <= TILE_BYTES
    pitch, first = pitch // format.itemsize, first // format.itemsize
    width //= format.itemsize
    cdef const char* src = piece.src + row * pitch * piece.format.itemsize
    if is_narrow:
        cast_short_rows(dst, bands.columns, format, src, piece.format, rows, pitch, first, width)
        return
    for row in range(rows):
        cast_numbers(dst + row * bands.columns, format.number,
                     src + (row * pitch + first) * piece.format.itemsize, piece.format.number,
                     width)


cdef void copy_rectangle(const Bands* bands, int64_t row, int64_t rows, int64_t left,
                         int64_t right) noexcept nogil:
    cdef const Join* join = bands.join
    cdef int64_t piece = find_piece(join, left // bands.step) if left else 0
    cdef int64_t end, start = start_of(join, piece) * bands.step
    cdef char* dst = join.dst + row * bands.columns
    cdef int64_t offset
    cdef Grid grid
    grid.reach, grid.column_strides[DST_SIDE] = bands.reach, bands.columns
    grid.row_strides[DST_SIDE] = grid.row_strides[SRC_SIDE] = 0
    while left < right:
        end = join.pieces[piece].end * bands.step
        offset = row * (end - start) + left - start
        grid.itemsize, grid.column_strides[SRC_SIDE] = min(end, right) - left, end - start
        if grid.itemsize == 0:
            pass
        elif join.pieces[piece].format != NULL:
            cast_rectangle(bands, &join.pieces[piece], dst + left, row, rows, end - start,
                           left - start, grid.itemsize)
        elif rows == 1:
            copy_part(dst + left, join.pieces[piece].src + offset, grid.itemsize, bands.reach)
        else:
            move_grid(&grid, dst + left, join.pieces[piece].src + offset, 1, rows, NULL)
        left = start = end
        piece += 1


cdef int copy_band_tiles(void* argument, int64_t tile, int64_t end) noexcept nogil:
    cdef const Bands* bands = <Bands*>argument
    cdef int64_t across = count_pieces(bands.columns, bands.tile_columns), row, left, taken
    clear_flags(bands.join)
    while tile < end:
        row, left = tile // across * bands.tile_rows, tile % across * bands.tile_columns
        taken = min(end - tile, across - tile % across) if bands.tile_rows == 1 else 1
        copy_rectangle(bands, row, min(bands.tile_rows, bands.rows - row), left,
                       min(left + taken * bands.tile_columns, bands.columns))
        tile += taken
    collect_flags(bands.join)
    if bands.reach == STREAMED:
        end_streaming()
    return 0


cdef int copy_bands(Context* context, Join* join) noexcept nogil:
    cdef Bands bands
    cdef int axis
    bands.join, bands.step, bands.rows = join, join.format.itemsize, 1
    for axis in range(join.ndim):
        if axis < join.axis:
            bands.rows *= join.shape[axis]
        elif axis > join.axis:
            bands.step *= join.shape[axis]
    bands.columns = bands.step * join.shape[join.axis]
    cdef int64_t size = bands.rows * bands.columns
    bands.reach = reach_of(context, 2 * size)
    if size <= TILE_BYTES and bands.reach != STREAMED:
        clear_flags(join)
        copy_rectangle(&bands, 0, bands.rows, 0, bands.columns)
        collect_flags(join)
        return 0
    # Narrow bands need many rows to use whole lines of their sources.
    cdef int64_t width = count_pieces(bands.columns, join.count)
    bands.tile_rows = min(bands.rows, count_pieces(8 * LINE, width), <int64_t>LINE)
    bands.tile_columns = min(bands.columns, TILE_BYTES // bands.tile_rows & -LINE)  # whole numbers
    bands.tile_rows = min(bands.rows, TILE_BYTES // bands.tile_columns)
    return parallel_for(context, copy_band_tiles, &bands,
                        count_pieces(bands.rows, bands.tile_rows)
                        * count_pieces(bands.columns, bands.tile_columns),
                        size + bands.rows * join.count * ITEM_COST)


cdef void copy_box(const Join* join, const int64_t* corner, int64_t* extents) noexcept nogil:
    cdef int axis, joined = join.axis
    cdef int64_t position = corner[joined], end = position + extents[joined]
    cdef int64_t number = find_piece(join, position)
    cdef const int64_t* strides
    cdef const Piece* piece
    cdef const char* src
    cdef char* dst = join.dst
    cdef Tiling tiling
    for axis in range(join.ndim):
        dst += corner[axis] * join.dst_strides[axis]
    while position < end:
        piece, strides = &join.pieces[number], join.src_strides + number * join.ndim
        extents[joined] = min(piece.end, end) - position
        if extents[joined]:
            src = piece.src + (position - start_of(join, number)) * strides[joined]
            for axis in range(join.ndim):
                if axis != joined:
                    src += corner[axis] * strides[axis]
            open_nest(&tiling.nest, dst, src, join.format.itemsize)
            push_axes(&tiling.nest, join.ndim, extents, join.dst_strides, strides)
            if piece.format != NULL:
                convert_nest(&tiling.nest, &join.format, piece.format)
            else:
                simplify(&tiling.nest)
                copy_nest_here(&tiling)
        dst += extents[joined] * join.dst_strides[joined]
        position += extents[joined]
        number += 1


cdef int copy_box_range(void* argument, int64_t first, int64_t end) noexcept nogil:
    cdef const Boxes* boxes = <Boxes*>argument
    cdef Join* join = boxes.join
    cdef int64_t corner[MOST_AXES]
    cdef int64_t extents[MOST_AXES]
    cdef int64_t _box, count, rest = first
    cdef int rank, axis
    for rank in range(join.ndim):
        axis = boxes.dst_order[rank]
        count = count_pieces(join.shape[axis], boxes.extents[axis])
        corner[axis], rest = rest % count * boxes.extents[axis], rest // count
    clear_flags(join)
    for _box in range(first, end):
        for axis in range(join.ndim):
            extents[axis] = min(boxes.extents[axis], join.shape[axis] - corner[axis])
        copy_box(join, corner, extents)
        for rank in range(join.ndim):
            axis = boxes.dst_order[rank]
            corner[axis] += boxes.extents[axis]
            if corner[axis] < join.shape[axis]:
                break
            corner[axis] = 0
    collect_flags(join)
    return 0


cdef bint has_narrow_pieces(const Join* join) noexcept nogil:
    cdef int64_t step = llabs(join.dst_strides[join.axis])
    cdef int axis
    if step * join.shape[join.axis] // join.count < NARROW_BYTES:
        for axis in range(join.ndim):
            if join.shape[axis] > 1 and llabs(join.dst_strides[axis]) > step:
                return True
    return False


cdef void order_axes(int* order, int ndim, const int64_t* strides) noexcept nogil:
    """Sort from the least stride to the greatest. It compares unsigned, so that 0 comes last."""
    cdef int axis, rank
    for axis in range(ndim):
        rank = axis
        while rank and (<uint64_t>(llabs(strides[order[rank - 1]]) - 1)
                        >= <uint64_t>(llabs(strides[axis]) - 1)):
            order[rank] = order[rank - 1]
            rank -= 1
        order[rank] = axis


cdef int find_run(const int64_t* extents, const int64_t* shape, const int* order, int ndim,
                  int64_t* run) noexcept nogil:
    """Count a box's items that follow each other in an array. Return the axis that ends them."""
    cdef int rank, axis
    run[0] = 1
    for rank in range(ndim):
        axis = order[rank]
        run[0] *= min(extents[axis], shape[axis])
        if extents[axis] < shape[axis]:
            return axis
    return -1


cdef bint fits(const Join* join, const int64_t* extents, int64_t longest,
               int64_t part_items) noexcept nogil:
    """Whether a box is small enough, and so is any piece's part of it."""
    cdef int64_t across = 1
    cdef int axis
    for axis in range(join.ndim):
        if axis != join.axis:
            across *= extents[axis]
    return (across * extents[join.axis] * join.format.itemsize <= BOX_BYTES
            and across * min(extents[join.axis], longest) <= part_items)


cdef void shape_boxes(Boxes* boxes, int64_t longest_piece, bint is_cached) noexcept nogil:
    """Grow a box by doubling, so that it has long runs in the destination and the longest piece."""
    cdef const Join* join = boxes.join
    cdef int64_t longest = join.pieces[longest_piece].end - start_of(join, longest_piece)
    cdef int64_t src_shape[MOST_AXES]
    cdef int src_order[MOST_AXES]
    cdef int64_t dst_run, src_run, before
    cdef int64_t part_items = TILE_BYTES // max(join.widest, join.format.itemsize)
    cdef int axis, src_axis
    order_axes(boxes.dst_order, join.ndim, join.dst_strides)
    memcpy(boxes.extents, join.shape, join.ndim * sizeof(int64_t))
    if fits(join, boxes.extents, longest, part_items):
        return
    order_axes(src_order, join.ndim, join.src_strides + longest_piece * join.ndim)
    for axis in range(join.ndim):
        src_shape[axis] = longest if axis == join.axis else join.shape[axis]
        boxes.extents[axis] = 1
    cdef bint transposes = (find_run(boxes.extents, src_shape, boxes.dst_order, join.ndim, &dst_run)
                            != find_run(boxes.extents, src_shape, src_order, join.ndim, &src_run))
    if not transposes:  # which needs a tile's lines to stay in the nearest cache
        if not has_narrow_pieces(join):
            part_items = BOX_BYTES
        elif not is_cached:
            part_items = min(part_items, <int64_t>PART_ITEMS)
    while True:
        axis = find_run(boxes.extents, join.shape, boxes.dst_order, join.ndim, &dst_run)
        if axis < 0:  # one box holds all
            return
        src_axis = find_run(boxes.extents, src_shape, src_order, join.ndim, &src_run)
        if src_axis >= 0 and dst_run * join.format.itemsize >= LINE and src_run < 4 * dst_run:
            axis = src_axis  # favoured, since each piece costs a call
        before = boxes.extents[axis]
        boxes.extents[axis] = min(2 * before, join.shape[axis])
        if not fits(join, boxes.extents, longest, part_items):
            boxes.extents[axis] = before
            return


cdef int copy_boxes(Context* context, Join* join, int64_t longest_piece) noexcept nogil:
    cdef Boxes boxes
    cdef int64_t count = 1, items = 1
    cdef int axis
    boxes.join = join
    for axis in range(join.ndim):
        items *= join.shape[axis]
    shape_boxes(&boxes, longest_piece, items * join.format.itemsize <= cached_bytes(context) // 4)
    for axis in range(join.ndim):
        count *= count_pieces(join.shape[axis], boxes.extents[axis])
    return parallel_for(context, copy_box_range, &boxes, count,
                        items * (join.format.itemsize + ITEM_COST) + join.count * COMMAND_COST)


cdef int copy_pieces(void* argument, int64_t first, int64_t end) noexcept nogil:
    cdef const Join* join = (<Strided*>argument).join
    cdef int64_t shape[MOST_AXES]
    cdef int64_t piece, start
    memcpy(shape, join.shape, join.ndim * sizeof(int64_t))
    for piece in range(first, end):
        start = start_of(join, piece)
        shape[join.axis] = join.pieces[piece].end - start
        if copy_strided((<Strided*>argument).context,
                        join.dst + start * join.dst_strides[join.axis], join.dst_strides,
                        join.pieces[piece].src, join.src_strides + piece * join.ndim, join.ndim,
                        shape, join.format.itemsize):
            return 1
    return 0


cdef int copy_joined(Context* context, Join* join) noexcept nogil:
    if join.src_strides == NULL:
        return copy_bands(context, join)
    cdef Strided strided = Strided(join, context)
    cdef int64_t piece, longest_piece = 0, longest = 0, step = 2 * join.format.itemsize
    cdef int axis
    for piece in range(join.count):
        if join.pieces[piece].end - start_of(join, piece) > longest:
            longest_piece, longest = piece, join.pieces[piece].end - start_of(join, piece)
    if join.widest or has_narrow_pieces(join):
        return copy_boxes(context, join, longest_piece)
    for axis in range(join.ndim):
        if axis != join.axis:
            step *= join.shape[axis]
    if longest * step <= CHUNK_COST:
        return parallel_for(context, copy_pieces, &strided, join.count,
                            step * join.shape[join.axis] + join.count * COMMAND_COST)
    for piece in range(join.count):  # too long to be units, and each fills the pool by itself
        if copy_pieces(&strided, piece, piece + 1) or is_interrupted(context):
            return 1
    return 0
