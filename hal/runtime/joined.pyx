"""Copies of many arrays into one, as a single job."""
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from hal.native.vector cimport LINE, end_streaming
from hal.runtime.casts cimport NOT_A_NUMBER, cast_numbers
from hal.runtime.context cimport Context, is_interrupted
from hal.runtime.grid cimport Grid, move_grid
from hal.runtime.machine cimport STREAMED, Reach, reach_of
from hal.runtime.nest cimport MOST_AXES
from hal.runtime.pool cimport parallel_for
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.strided cimport copy_strided, count_pieces
from hal.runtime.transfer cimport copy_part
from hal.runtime.tuning cimport CHUNK_COST, COMMAND_COST, ITEM_COST, TILE_BYTES


# In C order the destination is rows of bytes, and each piece is a band of its columns.
cdef struct Bands:
    const Join* join
    int64_t step  # the columns for one position along the joined axis
    int64_t rows
    int64_t columns
    int64_t tile_rows
    int64_t tile_columns
    Reach reach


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


cdef void cast_rectangle(const Bands* bands, const Piece* piece, char* dst, int64_t offset,
                         int64_t pitch, int64_t rows, int64_t width) noexcept nogil:
    """`offset` and `pitch` place it in the piece, in bytes as they would be after the cast."""
    cdef int64_t row, size = bands.join.itemsize
    offset, pitch, width = offset // size, pitch // size, width // size
    for row in range(rows):
        cast_numbers(dst + row * bands.columns, bands.join.number,
                     piece.src + (offset + row * pitch) * piece.itemsize, piece.number, width)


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
        if join.pieces[piece].number != NOT_A_NUMBER:
            cast_rectangle(bands, &join.pieces[piece], dst + left, offset, end - start, rows,
                           grid.itemsize)
        elif rows == 1:
            copy_part(dst + left, join.pieces[piece].src + offset, grid.itemsize, bands.reach)
        elif grid.itemsize:
            move_grid(&grid, dst + left, join.pieces[piece].src + offset, 1, rows, NULL)
        left = start = end
        piece += 1


cdef int copy_band_tiles(void* argument, int64_t tile, int64_t end) noexcept nogil:
    cdef const Bands* bands = <Bands*>argument
    cdef int64_t across = count_pieces(bands.columns, bands.tile_columns), row, left, taken
    while tile < end:
        row, left = tile // across * bands.tile_rows, tile % across * bands.tile_columns
        taken = min(end - tile, across - tile % across) if bands.tile_rows == 1 else 1
        copy_rectangle(bands, row, min(bands.tile_rows, bands.rows - row), left,
                       min(left + taken * bands.tile_columns, bands.columns))
        tile += taken
    if bands.reach == STREAMED:
        end_streaming()
    return 0


cdef int copy_bands(Context* context, const Join* join) noexcept nogil:
    cdef Bands bands
    cdef int axis
    bands.join, bands.step, bands.rows = join, join.itemsize, 1
    for axis in range(join.ndim):
        if axis < join.axis:
            bands.rows *= join.shape[axis]
        elif axis > join.axis:
            bands.step *= join.shape[axis]
    bands.columns = bands.step * join.shape[join.axis]
    cdef int64_t size = bands.rows * bands.columns
    bands.reach = reach_of(context, 2 * size)
    if size <= TILE_BYTES and bands.reach != STREAMED:
        copy_rectangle(&bands, 0, bands.rows, 0, bands.columns)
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
                        shape, join.itemsize):
            return 1
    return 0


cdef int copy_joined(Context* context, const Join* join) noexcept nogil:
    if join.src_strides == NULL:
        return copy_bands(context, join)
    cdef Strided strided = Strided(join, context)
    cdef int64_t piece, longest = 0, step = 2 * join.itemsize
    cdef int axis
    for axis in range(join.ndim):
        if axis != join.axis:
            step *= join.shape[axis]
    for piece in range(join.count):
        longest = max(longest, join.pieces[piece].end - start_of(join, piece))
    if longest * step <= CHUNK_COST:
        return parallel_for(context, copy_pieces, &strided, join.count,
                            step * join.shape[join.axis] + join.count * COMMAND_COST)
    for piece in range(join.count):  # too long to be units, and each fills the pool by itself
        if copy_pieces(&strided, piece, piece + 1) or is_interrupted(context):
            return 1
    return 0
