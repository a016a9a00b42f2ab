"""Copies between strided layouts, tile by tile."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from hal.native.vector cimport LANE, LINE, MOST_SHUFFLE_INPUTS, NO_BYTE, end_streaming, prefetch
from hal.runtime.context cimport Context
from hal.runtime.grid cimport Grid, move_grid
from hal.runtime.machine cimport NEAR, STREAMED, Reach, path, reach_of
from hal.runtime.nest cimport (
    Axis,
    Cursor,
    Nest,
    advance,
    count_items,
    open_nest,
    push_axis,
    seek,
    simplify,
    take_axis,
)
from hal.runtime.pool cimport parallel_for
from hal.runtime.scratch cimport thread_scratch
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.transfer cimport copy_part, fill_part, is_small, parallel_fill, parallel_move
from hal.runtime.tuning cimport (
    CLASHING_PITCH,
    FEW_ITEMS,
    ITEM_COST,
    RUN_BYTES,
    SHORT_AXIS,
    STAGED_BYTES,
    STAGED_COLUMNS,
    TILE_BYTES,
)


cdef inline int find_source_axis(const Nest* nest) noexcept nogil:
    """Return the axis along which the source moves least, the innermost if it never moves."""
    cdef int axis, best = nest.ndim - 1
    for axis in range(nest.ndim - 2, -1, -1):  # unsigned, so that a stride of 0 comes last
        if (<uint64_t>(llabs(nest.strides[SRC_SIDE][axis]) - 1)
                < <uint64_t>(llabs(nest.strides[SRC_SIDE][best]) - 1)):
            best = axis
    return best


cdef inline void set_plane(Tiling* tiling, Method method, Axis down, Axis across) noexcept nogil:
    cdef int side
    tiling.method = method
    tiling.rows, tiling.columns = down.extent, across.extent
    for side in range(2):
        tiling.grid.row_strides[side] = down.strides[side]
        tiling.grid.column_strides[side] = across.strides[side]


cdef void cut_plane(Tiling* tiling, int64_t columns, int64_t items,
                    bint rows_first) noexcept nogil:
    """Cut tiles of about `items`, with `columns` across or more if the rows run out."""
    cdef Nest* nest = &tiling.nest
    cdef const Grid* grid = &tiling.grid
    cdef int64_t rows = tiling.rows
    cdef int axis
    if rows * tiling.columns <= items:
        columns = tiling.columns
    else:
        columns = min(max(columns, (items // rows) & -LINE), tiling.columns)
        rows = min(max(items // columns, 1), rows)
        if LANE < rows < tiling.rows:
            rows &= -LANE
    tiling.tile_rows, tiling.tile_columns = rows, columns
    tiling.row_axis = nest.ndim + rows_first
    tiling.column_axis = nest.ndim + 1 - rows_first
    for axis in range(nest.ndim, nest.ndim + 2):
        if axis == tiling.row_axis:
            push_axis(nest, count_pieces(tiling.rows, rows), rows * grid.row_strides[DST_SIDE],
                      rows * grid.row_strides[SRC_SIDE])
        else:
            push_axis(nest, count_pieces(tiling.columns, columns),
                      columns * grid.column_strides[DST_SIDE],
                      columns * grid.column_strides[SRC_SIDE])
    tiling.tile_count = count_items(nest)


cdef bint plan_shuffle(Shuffle* shuffle, int64_t size, Axis channels, Axis pixels) noexcept nogil:
    """Work out the masks, if one shuffle replaces several moves."""
    cdef int64_t pixel_size = size * channels.extent, step = pixels.strides[SRC_SIDE]
    cdef int64_t spread = channels.strides[SRC_SIDE] * (channels.extent - 1)
    if (path.shuffle == NULL or step == 0 or pixel_size > LANE
            or pixels.strides[DST_SIDE] != pixel_size or pixels.extent < 4 * LANE
            or channels.extent > 1 and channels.strides[DST_SIDE] != size):
        return False
    cdef int64_t group = LANE // pixel_size
    cdef int64_t travel = llabs(step) * (group - 1) + size
    cdef int64_t inputs = (travel + llabs(spread) + LANE - 1) // LANE
    cdef bint planar = travel <= LANE and channels.extent < inputs
    cdef int64_t window = LANE if planar else inputs * LANE
    if planar:
        inputs, spread = channels.extent, 0
    if inputs > MOST_SHUFFLE_INPUTS or inputs >= group * channels.extent:
        return False

    # The loads reach past a group only towards later pixels.
    shuffle.offset = min(spread, 0) if step > 0 else max(spread, 0) + size - window
    shuffle.pitch = channels.strides[SRC_SIDE] if planar else LANE
    shuffle.spare = max(window // llabs(step), group) + 2
    shuffle.channels, shuffle.group, shuffle.inputs = channels, group, inputs
    memset(shuffle.masks, NO_BYTE, sizeof(shuffle.masks))
    cdef int64_t pixel, channel, byte, origin, target = 0
    for pixel in range(group):
        for channel in range(channels.extent):
            origin = pixel * step - shuffle.offset
            origin += channel * (LANE if planar else channels.strides[SRC_SIDE])
            for byte in range(origin, origin + size):
                shuffle.masks[byte // LANE][target] = byte % LANE
                target += 1
    return True


cdef void plan_tiles(Tiling* tiling, Reach reach) noexcept nogil:
    cdef Nest* nest = &tiling.nest
    cdef int64_t size = nest.itemsize, count = count_items(nest)
    cdef Axis across, down, single = take_axis(nest, -1)
    tiling.grid.itemsize, tiling.grid.reach = size, reach
    tiling.cost = count * size
    if size > RUN_BYTES:
        across.extent, across.strides[DST_SIDE], across.strides[SRC_SIDE] = size, 1, 1
        set_plane(tiling, PIECES, single, across)
        cut_plane(tiling, RUN_BYTES, RUN_BYTES, False)
        return

    across = take_axis(nest, nest.ndim - 1)
    cdef int64_t width = across.extent * size, step = llabs(across.strides[SRC_SIDE])
    cdef bint dense = across.strides[DST_SIDE] == size
    if dense and step == 0 and across.extent >= SHORT_AXIS and width > LANE:
        set_plane(tiling, FILLS, take_axis(nest, nest.ndim - 1), across)
        cut_plane(tiling, RUN_BYTES // size, RUN_BYTES // size, False)
        return

    # Where the source runs along another axis, a tile must be short both ways to use whole lines.
    cdef int axis = find_source_axis(nest)
    cdef bint crosses = (axis >= 0 and size < 2 * LINE
                         and 0 < llabs(nest.strides[SRC_SIDE][axis]) < step)
    down = take_axis(nest, axis if crosses else nest.ndim - 1)
    if crosses and down.strides[SRC_SIDE] < 0:
        for axis in range(2):
            nest.starts[axis] += down.strides[axis] * (down.extent - 1)
            down.strides[axis] = -down.strides[axis]
    if (crosses and dense and down.strides[SRC_SIDE] == size and size in (1, 2, 4, 8)
            and width >= LANE and down.extent * size >= LANE and path.transpose != NULL):
        set_plane(tiling, TRANSPOSE, down, across)
        tiling.cost *= 2
        count = 2 * STAGED_COLUMNS // max(size, 2)
        if ((reach == STREAMED or step % CLASHING_PITCH == 0) and across.extent >= count
                and down.extent * size * count >= STAGED_BYTES):
            tiling.method = STAGED
            # What is not in the cache is best read in order, and what is, written in order.
            cut_plane(tiling, count, STAGED_BYTES // size, reach == STREAMED)
        else:
            cut_plane(tiling, 4 * LINE // size, TILE_BYTES // size, False)
        return

    if count >= 2 * FEW_ITEMS and size < LANE:
        if plan_shuffle(&tiling.shuffle, size, across, down):
            set_plane(tiling, SHUFFLE, take_axis(nest, nest.ndim - 1), down)
            tiling.cost *= 2
            cut_plane(tiling, TILE_BYTES // width, TILE_BYTES // width, False)
            return
        if plan_shuffle(&tiling.shuffle, size, single, across):
            set_plane(tiling, SHUFFLE, down, across)
            tiling.cost = count * (size + step)
            cut_plane(tiling, TILE_BYTES // step, TILE_BYTES // size, False)
            return

    tiling.cost = count * max(size, <int64_t>ITEM_COST)
    if size > LINE:
        set_plane(tiling, ITEMS, down, across)
        cut_plane(tiling, SHORT_AXIS if crosses else RUN_BYTES // size, RUN_BYTES // size,
                  False)
        return
    if across.extent < min(down.extent, <int64_t>SHORT_AXIS):
        across, down, crosses = down, across, True
    set_plane(tiling, ITEMS, down, across)
    count = TILE_BYTES // max(size, 8)
    cut_plane(tiling, 4 * SHORT_AXIS if crosses else count, count, False)


cdef void shuffle_tile(const Tiling* tiling, char* dst, const char* src, int64_t rows,
                       int64_t columns) noexcept nogil:
    cdef const Shuffle* shuffle = &tiling.shuffle
    cdef Grid rest = tiling.grid
    cdef int64_t dst_step = rest.column_strides[DST_SIDE], src_step = rest.column_strides[SRC_SIDE]
    cdef int64_t groups = max(columns - shuffle.spare + shuffle.group, 0) // shuffle.group
    cdef int64_t _row, done = groups * shuffle.group
    memcpy(rest.row_strides, shuffle.channels.strides, sizeof(rest.row_strides))
    for _row in range(rows):
        path.shuffle(dst, shuffle.group * dst_step, src + shuffle.offset, shuffle.group * src_step,
                     shuffle.pitch, shuffle.masks[0], shuffle.inputs, groups)
        move_grid(&rest, dst + done * dst_step, src + done * src_step, shuffle.channels.extent,
                  columns - done, NULL)
        dst += tiling.grid.row_strides[DST_SIDE]
        src += tiling.grid.row_strides[SRC_SIDE]


cdef inline void transpose_tile(const Grid* grid, char* dst, const char* src, int64_t rows,
                                int64_t columns) noexcept nogil:
    if min(rows, columns) * grid.itemsize < LANE:
        move_grid(grid, dst, src, rows, columns, NULL)
    else:
        path.transpose(dst, grid.row_strides[DST_SIDE], src, grid.column_strides[SRC_SIDE], rows,
                       columns, grid.itemsize)


cdef void transpose_staged(const Tiling* tiling, char* dst, const char* src, int64_t rows,
                           int64_t columns, int64_t column) noexcept nogil:
    """Transpose a tile whose source rows would evict each other, or that is to be streamed."""
    cdef char* packed = thread_scratch()
    cdef Grid packing, grid = tiling.grid
    cdef int64_t size = grid.itemsize, side = LANE // size
    cdef int64_t dst_pitch = grid.row_strides[DST_SIDE], src_pitch = grid.column_strides[SRC_SIDE]
    cdef int64_t width = columns * size, rest = (tiling.columns - column) * size
    cdef int64_t first = 0, last = columns, lead = -<uint64_t>dst % LINE
    # Streaming needs whole lines, so each row's part is moved on to the next line boundary.
    if grid.reach == STREAMED and dst_pitch % LINE:
        last = min(width + LINE, rest) // size
    elif grid.reach == STREAMED:
        first, last = lead // size if column else 0, min(width + lead + size - 1, rest) // size
    if first >= last:
        return
    src += first * src_pitch
    if packed == NULL:
        move_grid(&grid, dst + first * size, src, rows, last - first, NULL)
        return
    cdef const char* next_tile = src + rows * size + LINE - 1
    if src_pitch % CLASHING_PITCH == 0:
        packing.itemsize, packing.reach = rows * size, NEAR
        packing.row_strides[DST_SIDE] = packing.row_strides[SRC_SIDE] = 0
        packing.column_strides[DST_SIDE] = count_pieces(rows * size, LINE) * LINE | LINE
        packing.column_strides[SRC_SIDE] = src_pitch
        move_grid(&packing, packed, src, 1, last - first, NULL)
        src = packed
        grid.column_strides[SRC_SIDE] = packing.column_strides[DST_SIDE]
    if grid.reach != STREAMED:
        transpose_tile(&grid, dst, src, rows, columns)
        return

    cdef int64_t row, start, end
    cdef char* staged = packed + 2 * STAGED_BYTES  # past a tile with a line more each way
    grid.row_strides[DST_SIDE] = count_pieces(last * size, LINE) * LINE
    cdef int64_t fetched = 0, line
    for row in range(rows):
        # The next tile goes on along the same rows of the source.
        while fetched * rows < (row + 1) * (last - first):
            for line in range(count_pieces(rows * size, LINE)):
                prefetch(next_tile + fetched * src_pitch + line * LINE)
            fetched += 1
        if row & (side - 1) == 0:
            transpose_tile(&grid, staged + first * size, src + row * size, min(side, rows - row),
                           last - first)
        lead = -<uint64_t>dst % LINE
        start, end = lead if column else 0, min(width + lead, rest)
        if start < end:
            copy_part(dst + start, staged + (row & (side - 1)) * grid.row_strides[DST_SIDE] + start,
                      end - start, STREAMED)
        dst += dst_pitch


cdef void fill_tile(const Grid* grid, char* dst, const char* src, int64_t rows,
                    int64_t columns) noexcept nogil:
    cdef char sample[2048]
    cdef int64_t row, width = columns * grid.itemsize
    cdef Grid copying
    if grid.itemsize == 1 and width > LINE and grid.reach != STREAMED:
        for row in range(rows):
            memset(dst + row * grid.row_strides[DST_SIDE], src[row * grid.row_strides[SRC_SIDE]],
                   width)
        return
    if grid.row_strides[SRC_SIDE] == 0 and rows > 2 and width <= <int64_t>sizeof(sample):
        fill_part(sample, width, src, grid.itemsize, NEAR)
        copying.itemsize, copying.reach = width, STREAMED if grid.reach == STREAMED else NEAR
        copying.row_strides[DST_SIDE] = copying.row_strides[SRC_SIDE] = 0
        copying.column_strides[DST_SIDE] = grid.row_strides[DST_SIDE]
        copying.column_strides[SRC_SIDE] = 0
        move_grid(&copying, dst, sample, 1, rows, NULL)
        return
    for row in range(rows):
        fill_part(dst + row * grid.row_strides[DST_SIDE], width,
                  src + row * grid.row_strides[SRC_SIDE], grid.itemsize, grid.reach)


cdef inline void copy_tile(const Tiling* tiling, char* dst, const char* src, int64_t row,
                           int64_t column) noexcept nogil:
    cdef const Grid* grid = &tiling.grid
    cdef int64_t rows = min(tiling.tile_rows, tiling.rows - row)
    cdef int64_t columns = min(tiling.tile_columns, tiling.columns - column)
    if tiling.method == ITEMS:
        move_grid(grid, dst, src, rows, columns, NULL)
    elif tiling.method == PIECES:
        copy_part(dst, src, columns, grid.reach)
    elif tiling.method == FILLS:
        fill_tile(grid, dst, src, rows, columns)
    elif tiling.method == SHUFFLE:
        shuffle_tile(tiling, dst, src, rows, columns)
    elif tiling.method == STAGED:
        transpose_staged(tiling, dst, src, rows, columns, column)
    else:
        transpose_tile(grid, dst, src, rows, columns)


cdef void copy_tiles(const Tiling* tiling, int64_t dst_offset, int64_t src_offset, int64_t first,
                     int64_t end) noexcept nogil:
    cdef char* dst = tiling.nest.starts[DST_SIDE] + dst_offset
    cdef const char* src = tiling.nest.starts[SRC_SIDE] + src_offset
    cdef Cursor cursor
    cdef int64_t _tile
    if tiling.tile_count == 1:
        copy_tile(tiling, dst, src, 0, 0)
        return
    seek(&cursor, &tiling.nest, first)
    for _tile in range(first, end):
        copy_tile(tiling, dst + cursor.offsets[DST_SIDE], src + cursor.offsets[SRC_SIDE],
                  cursor.index[tiling.row_axis] * tiling.tile_rows,
                  cursor.index[tiling.column_axis] * tiling.tile_columns)
        advance(&cursor, &tiling.nest)


cdef int copy_tile_range(void* argument, int64_t first, int64_t end) noexcept nogil:
    cdef const Tiling* tiling = <Tiling*>argument
    copy_tiles(tiling, 0, 0, first, end)
    if tiling.grid.reach == STREAMED:
        end_streaming()
    return 0


cdef void copy_nest_here(Tiling* tiling) noexcept nogil:
    cdef Nest* nest = &tiling.nest
    cdef Axis across
    if nest.ndim > 2 or count_items(nest) >= FEW_ITEMS or nest.itemsize > RUN_BYTES:
        plan_tiles(tiling, NEAR)
        copy_tiles(tiling, 0, 0, 0, tiling.tile_count)
        return
    across = take_axis(nest, nest.ndim - 1)
    set_plane(tiling, ITEMS, take_axis(nest, nest.ndim - 1), across)
    tiling.grid.itemsize, tiling.grid.reach = nest.itemsize, NEAR
    move_grid(&tiling.grid, nest.starts[DST_SIDE], nest.starts[SRC_SIDE], tiling.rows,
              tiling.columns, NULL)


cdef int copy_nest(Context* context, Tiling* tiling) noexcept nogil:
    cdef Nest* nest = &tiling.nest
    cdef char* dst = nest.starts[DST_SIDE]
    cdef const char* src = nest.starts[SRC_SIDE]
    cdef int64_t size = nest.itemsize, count = count_items(nest), read = size
    cdef int axis
    if nest.ndim == 0:
        return parallel_move(context, dst, src, size)
    if nest.ndim == 1 and nest.strides[DST_SIDE][0] == size and nest.strides[SRC_SIDE][0] == 0:
        return parallel_fill(context, dst, count * size, src, size)
    if count < FEW_ITEMS and is_small(count * size):
        copy_nest_here(tiling)
        return 0
    for axis in range(nest.ndim):
        if nest.strides[SRC_SIDE][axis] != 0:
            read *= nest.shape[axis]
    plan_tiles(tiling, reach_of(context, count * size + read))
    if tiling.tile_count == 1:
        return copy_tile_range(tiling, 0, 1)
    return parallel_for(context, copy_tile_range, tiling, tiling.tile_count, tiling.cost)


cdef int copy_strided(Context* context, char* dst, const int64_t* dst_strides, const char* src,
                      const int64_t* src_strides, int ndim, const int64_t* shape,
                      int64_t itemsize) noexcept nogil:
    cdef Tiling tiling
    cdef int64_t packed = itemsize
    cdef int axis
    open_nest(&tiling.nest, dst, src, itemsize)
    for axis in range(ndim - 1, -1, -1):
        if shape[axis] > 1:
            push_axis(&tiling.nest, shape[axis],
                      packed if dst_strides == NULL else dst_strides[axis],
                      packed if src_strides == NULL else src_strides[axis])
        packed *= shape[axis]
    if packed == 0:
        return 0
    simplify(&tiling.nest)
    return copy_nest(context, &tiling)
