"""Copies of blocks that are chosen by indices."""
from libc.stdint cimport (
    UINT64_MAX,
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
)
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from hal.native.vector cimport LINE, end_streaming, read_once
from hal.runtime.context cimport Context, is_interrupted
from hal.runtime.grid cimport Grid, Picks, move_grid
from hal.runtime.lock cimport Lock, lock, unlock
from hal.runtime.machine cimport FAR, NEAR, STREAMED, path, reach_of
from hal.runtime.nest cimport (
    Axis,
    Cursor,
    Nest,
    arrange_axes,
    count_items,
    open_nest,
    push_axis,
    seek,
    simplify,
    take_axis,
)
from hal.runtime.pool cimport parallel_for, threads_of
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE, BlockSide
from hal.runtime.strided cimport (
    Tiling,
    copy_nest,
    copy_nest_here,
    copy_tiles,
    count_pieces,
    plan_tiles,
)
from hal.runtime.transfer cimport is_small
from hal.runtime.tuning cimport (
    CHUNK_COST,
    INDEX_BATCH,
    ITEM_COST,
    MOST_MARKED_BLOCKS,
    PAGE,
    RUN_BYTES,
    SHORT_AXIS,
    TILE_BYTES,
    share_cost,
)


cdef extern from *:
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t) nogil

ctypedef fused Index:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t


# The pairs that one thread is working on.
cdef struct Batch:
    Picks picks
    int64_t offsets[2]  # of the blocks that the picks count from
    uint64_t widened[2][INDEX_BATCH]


cdef struct Check:
    const Indexed* indexed
    Lock lock  # guards `bad`
    BadIndex* bad


# A unit is a position in `outer`, a range of `rows`, a group of pairs, and a range of the tiles
# of `inner`, in that order from the slowest.
cdef struct Job:
    const Indexed* indexed
    Nest outer  # with `rows`, a block's axes that lie outside the indexed axis in memory
    Axis rows
    Tiling inner
    bint is_plain  # `inner` is a single item, and has no tiles planned
    Grid grid
    int64_t unit_rows
    int64_t unit_pairs
    int64_t unit_tiles
    int64_t first_pair
    int64_t end_pair
    # If not 0, a group is all pairs whose destination falls to one of this many owners. That
    # keeps repeats on one thread, in order.
    int64_t owners
    int owner_shift  # keeps neighbouring small blocks with one owner

cdef uint64_t counting[INDEX_BATCH]
counting = list(range(INDEX_BATCH))

cdef enum:
    OWNER_SCAN_COST = 48


cdef inline void widen(const Index* kind, const char* index, int64_t stride, int64_t count,
                       uint64_t* widened) noexcept nogil:
    cdef Index values[8]
    cdef int64_t done = 0, k
    if stride == sizeof(Index):
        while done + 8 <= count:  # of fixed length, for the compiler to vectorize
            memcpy(values, index + done * stride, sizeof(values))
            for k in range(8):
                widened[done + k] = <int64_t>values[k]
            done += 8
    for k in range(done, count):
        memcpy(values, index + k * stride, sizeof(Index))
        widened[k] = <int64_t>values[0]


cdef void widen_indices(const Indexed* indexed, int side, int64_t first, int64_t count,
                        uint64_t* widened) noexcept nogil:
    cdef const BlockSide* layout = &indexed.sides[side]
    cdef int64_t k, stride = layout.index_stride
    cdef const char* index = indexed.indices[side] + first * stride
    cdef int unused_bits = 64 - 8 * layout.index_size
    if layout.index_size == 8:
        widen(<int64_t*>NULL, index, stride, count, widened)
    elif layout.index_size == 4 and layout.is_signed:
        widen(<int32_t*>NULL, index, stride, count, widened)
    elif layout.index_size == 4:
        widen(<uint32_t*>NULL, index, stride, count, widened)
    elif layout.index_size == 2 and layout.is_signed:
        widen(<int16_t*>NULL, index, stride, count, widened)
    elif layout.index_size == 2:
        widen(<uint16_t*>NULL, index, stride, count, widened)
    elif layout.is_signed:
        widen(<int8_t*>NULL, index, stride, count, widened)
    else:
        widen(<uint8_t*>NULL, index, stride, count, widened)
    if layout.is_swapped:
        for k in range(count):
            if layout.is_signed:
                widened[k] = <int64_t>swap_bytes(widened[k]) >> unused_bits
            else:
                widened[k] = swap_bytes(widened[k]) >> unused_bits


cdef inline const uint64_t* read_indices(const Indexed* indexed, int side, int64_t first,
                                         int64_t count, uint64_t* space) noexcept nogil:
    """Return native 64-bit indices, in place if they already are that."""
    cdef const BlockSide* layout = &indexed.sides[side]
    if (layout.index_size == 8 and layout.index_stride == 8 and not layout.is_swapped
            and <uint64_t>indexed.indices[side] % 8 == 0):
        return <const uint64_t*>indexed.indices[side] + first
    widen_indices(indexed, side, first, count, space)
    return space


cdef void load_batch(Batch* batch, const Indexed* indexed, int64_t first,
                     int64_t count) noexcept nogil:
    """Read pairs so that each one to be left out is out of range."""
    cdef const BlockSide* layout
    cdef const uint64_t* indices
    cdef uint64_t* space
    cdef uint64_t index, limit
    cdef int64_t k
    cdef int side
    for side in range(2):
        layout = &indexed.sides[side]
        space = batch.widened[side]
        limit = layout.block_count
        indices = NULL
        if layout.index_size:
            indices = read_indices(indexed, side, first, count, space)
            if indexed.in_order[side] or layout.skips and <uint64_t>layout.skip < limit:
                for k in range(count):
                    index = indices[k]
                    if index >= limit or layout.skips and index == <uint64_t>layout.skip:
                        space[k] = UINT64_MAX
                    else:
                        space[k] = k if indexed.in_order[side] else index
                indices = space
        batch.picks.indices[side] = indices
        batch.picks.limits[side], batch.offsets[side] = limit, 0
        if indexed.in_order[side] or layout.index_size == 0:
            batch.picks.limits[side], batch.offsets[side] = count, first * layout.block_stride


cdef inline bint pick(const Batch* batch, int64_t k, uint64_t* pair) noexcept nogil:
    cdef int side
    for side in range(2):
        pair[side] = k
        if batch.picks.indices[side] != NULL:
            pair[side] = read_once(batch.picks.indices[side] + k)
    return (pair[DST_SIDE] < batch.picks.limits[DST_SIDE]
            and pair[SRC_SIDE] < batch.picks.limits[SRC_SIDE])


cdef bint find_bad_pair(Check* check, const uint64_t** indices, int64_t first,
                        int64_t count) noexcept nogil:
    cdef const BlockSide* sides = &check.indexed.sides[0]
    cdef uint64_t index
    cdef int64_t k
    cdef int side
    for k in range(count):
        for side in range(2):
            if sides[side].index_size == 0:
                continue
            index = read_once(indices[side] + k)
            if not (index < <uint64_t>sides[side].block_count
                    or sides[side].skips and index == <uint64_t>sides[side].skip):
                lock(&check.lock)
                if <uint64_t>(first + k) < <uint64_t>check.bad.position:
                    check.bad[0] = BadIndex(first + k, side, index)
                unlock(&check.lock)
                return True
    return False


cdef int check_range(void* argument, int64_t first, int64_t end) noexcept nogil:
    """Never stops the loop: an earlier range may hold an earlier bad index."""
    cdef Check* check = <Check*>argument
    cdef const Indexed* indexed = check.indexed
    cdef uint64_t space[2][INDEX_BATCH]
    cdef const uint64_t* indices[2]
    cdef int64_t count
    cdef bint in_range
    cdef int side
    while first < end:
        count = min(end - first, <int64_t>INDEX_BATCH)
        in_range = True
        for side in range(2):
            if indexed.sides[side].index_size:
                indices[side] = read_indices(indexed, side, first, count, space[side])
                in_range &= path.all_below(indices[side], count, indexed.sides[side].block_count)
        if not in_range and find_bad_pair(check, indices, first, count):
            break
        first += count
    return 0


cdef int check_indices(Context* context, const Indexed* indexed, BadIndex* bad) noexcept nogil:
    cdef Check check
    cdef int64_t cost = indexed.count * sizeof(uint64_t) // 2  # it only reads
    memset(&check, 0, sizeof(check))
    check.indexed, check.bad = indexed, bad
    bad.position = -1
    if is_small(cost):
        return check_range(&check, 0, indexed.count)
    return parallel_for(context, check_range, &check, indexed.count, cost)


cdef bint meets_no_destination(const Indexed* indexed, int side) noexcept nogil:
    """Whether no pair's block on `side` is another's destination, if that is cheap to find out."""
    cdef uint64_t marks[MOST_MARKED_BLOCKS >> 6]
    cdef uint64_t pair[2]
    cdef uint64_t bit, limit = indexed.sides[DST_SIDE].block_count
    cdef int64_t first, count, k
    cdef Batch batch
    cdef int phase
    if limit > MOST_MARKED_BLOCKS or indexed.count > MOST_MARKED_BLOCKS:
        return False
    memset(marks, 0, (limit + 63) // 64 * 8)
    for phase in range(side + 1):
        first = count = 0
        while first + count < indexed.count:
            first += count
            count = min(indexed.count - first, <int64_t>INDEX_BATCH)
            load_batch(&batch, indexed, first, count)
            for k in range(count):
                if not pick(&batch, k, pair):
                    continue
                if indexed.sides[phase].index_size == 0:
                    pair[phase] += first
                if pair[phase] >= limit:
                    continue
                bit = <uint64_t>1 << pair[phase] % 64
                if phase == side and marks[pair[phase] // 64] & bit:
                    return False
                if phase == DST_SIDE:
                    marks[pair[phase] // 64] |= bit
    return True


cdef bint keeps_sides_apart(const Indexed* indexed) noexcept nogil:
    return meets_no_destination(indexed, SRC_SIDE)


cdef int64_t keep_owned(Batch* batch, const Job* job, int64_t count, uint64_t owner) noexcept nogil:
    """Move an owner's pairs to the front, and count them."""
    cdef const uint64_t* targets = batch.picks.indices[DST_SIDE]
    cdef const uint64_t* origins = batch.picks.indices[SRC_SIDE]
    cdef uint64_t target, owners = job.owners
    if origins == NULL:
        origins = counting
    cdef uint32_t mixed
    cdef int64_t k, kept = 0
    cdef int shift = job.owner_shift
    for k in range(count):
        target = targets[k]
        batch.widened[DST_SIDE][kept], batch.widened[SRC_SIDE][kept] = target, origins[k]
        mixed = <uint32_t>(target >> shift) * <uint32_t>0x9E3779B9  # the golden ratio spreads runs
        kept += (mixed * owners) >> 32 == owner
    for k in range(2):
        batch.picks.indices[k] = batch.widened[k]
    return kept


cdef void copy_few_columns(const Job* job, const Batch* batch, int64_t count, char* dst,
                           const char* src, int64_t rows) noexcept nogil:
    """Run down each pair's column, in bands of rows that stay in the cache for the next pair."""
    cdef const int64_t* steps = &job.grid.column_strides[0]
    cdef Grid grid = job.grid
    cdef uint64_t pair[2]
    cdef int64_t k, band = TILE_BYTES // (2 * LINE)
    grid.column_strides = grid.row_strides
    while rows > 0:
        for k in range(count):
            if pick(batch, k, pair):
                move_grid(&grid, dst + <int64_t>pair[DST_SIDE] * steps[DST_SIDE],
                          src + <int64_t>pair[SRC_SIDE] * steps[SRC_SIDE], 1, min(band, rows), NULL)
        dst += band * grid.row_strides[DST_SIDE]
        src += band * grid.row_strides[SRC_SIDE]
        rows -= band


cdef void copy_batch(const Job* job, const Batch* batch, int64_t count, const int64_t* offsets,
                     int64_t rows, int64_t tile) noexcept nogil:
    cdef int64_t dst = offsets[DST_SIDE] + batch.offsets[DST_SIDE]
    cdef int64_t src = offsets[SRC_SIDE] + batch.offsets[SRC_SIDE]
    cdef const int64_t* steps = &job.grid.column_strides[0]
    cdef uint64_t pair[2]
    cdef int64_t _row, k
    if job.is_plain and count < SHORT_AXIS <= rows and job.grid.itemsize < LINE:
        copy_few_columns(job, batch, count, job.inner.nest.starts[DST_SIDE] + dst,
                         job.inner.nest.starts[SRC_SIDE] + src, rows)
        return
    if job.is_plain:
        move_grid(&job.grid, job.inner.nest.starts[DST_SIDE] + dst,
                  job.inner.nest.starts[SRC_SIDE] + src, rows, count, &batch.picks)
        return
    for _row in range(rows):
        for k in range(count):
            if pick(batch, k, pair):
                copy_tiles(&job.inner, dst + <int64_t>pair[DST_SIDE] * steps[DST_SIDE],
                           src + <int64_t>pair[SRC_SIDE] * steps[SRC_SIDE], tile,
                           min(tile + job.unit_tiles, job.inner.tile_count))
        dst += job.rows.strides[DST_SIDE]
        src += job.rows.strides[SRC_SIDE]


cdef void copy_pairs(const Job* job, int64_t first, int64_t end, int64_t owner,
                     const int64_t* offsets, int64_t rows, int64_t tile) noexcept nogil:
    cdef Batch batch
    cdef int64_t count
    while first < end:
        count = min(end - first, <int64_t>INDEX_BATCH)
        load_batch(&batch, job.indexed, first, count)
        first += count
        if job.owners > 1:
            count = keep_owned(&batch, job, count, owner)
        copy_batch(job, &batch, count, offsets, rows, tile)


cdef inline int64_t count_groups(const Job* job) noexcept nogil:
    return job.owners or count_pieces(job.end_pair - job.first_pair, job.unit_pairs)


cdef int copy_units(void* argument, int64_t unit, int64_t end_unit) noexcept nogil:
    cdef const Job* job = <Job*>argument
    cdef int64_t tile_ranges = count_pieces(job.inner.tile_count, job.unit_tiles)
    cdef int64_t row_ranges = count_pieces(job.rows.extent, job.unit_rows)
    cdef int64_t groups = count_groups(job), position, group, row, first, end, taken
    cdef Cursor cursor
    cdef int side
    while unit < end_unit:
        position, group = unit // tile_ranges // groups, unit // tile_ranges % groups
        row = position % row_ranges * job.unit_rows
        seek(&cursor, &job.outer, position // row_ranges)
        for side in range(2):
            cursor.offsets[side] += row * job.rows.strides[side]
        first, end, taken = job.first_pair, job.end_pair, 1
        if job.owners == 0:
            if tile_ranges == 1:
                taken = min(end_unit - unit, groups - group)
            first += group * job.unit_pairs
            end = min(first + taken * job.unit_pairs, end)
        copy_pairs(job, first, end, group, cursor.offsets,
                   min(job.unit_rows, job.rows.extent - row), unit % tile_ranges * job.unit_tiles)
        unit += taken
    if job.grid.reach == STREAMED:
        end_streaming()
    return 0


cdef void split_block(Job* job) noexcept nogil:
    """Put the loop over the pairs where the indexed axis lies in memory."""
    cdef const Nest* block = &job.indexed.block
    cdef const BlockSide* sides = &job.indexed.sides[0]
    cdef Nest* inner = &job.inner.nest
    cdef int64_t dst_stride, src_stride
    cdef bint outside
    cdef int axis, side
    open_nest(&job.outer, block.starts[DST_SIDE], block.starts[SRC_SIDE], block.itemsize)
    open_nest(inner, NULL, NULL, block.itemsize)
    for axis in range(block.ndim):
        dst_stride, src_stride = block.strides[DST_SIDE][axis], block.strides[SRC_SIDE][axis]
        outside = (llabs(dst_stride) > llabs(sides[DST_SIDE].block_stride)
                   and llabs(src_stride) > llabs(sides[SRC_SIDE].block_stride))
        if block.shape[axis] > 1:
            push_axis(&job.outer if outside else inner, block.shape[axis], dst_stride, src_stride)
    arrange_axes(&job.outer)
    job.rows = take_axis(&job.outer, job.outer.ndim - 1)
    inner.starts = job.outer.starts
    simplify(inner)
    job.grid.itemsize = inner.itemsize
    for side in range(2):
        job.grid.row_strides[side] = job.rows.strides[side]
        job.grid.column_strides[side] = sides[side].block_stride


cdef inline int64_t count_parts(const Job* job) noexcept nogil:
    """Count the units in each group, which share no byte whatever the indices are."""
    return (count_items(&job.outer) * count_pieces(job.rows.extent, job.unit_rows)
            * count_pieces(job.inner.tile_count, job.unit_tiles))


cdef int copy_by_owner(Context* context, Job* job, int64_t pair_cost) noexcept nogil:
    """Copy pairs that may repeat a destination, in rounds that keep each unit short."""
    cdef int64_t count = job.indexed.count, width = threads_of(context)
    cdef int64_t parts = count_parts(job)
    job.owners = min(count_pieces(width, parts), max(count * pair_cost // share_cost(), 1))
    # Every owner reads every index, which takes longer than moving a small block in the cache.
    cdef bint gathers = job.indexed.sides[SRC_SIDE].index_size != 0
    if ((job.grid.reach == NEAR or job.grid.reach == FAR and not gathers)
            and pair_cost - pair_cost // job.owners < OWNER_SCAN_COST):
        job.owners = 1
    while (llabs(job.grid.column_strides[DST_SIDE]) << job.owner_shift < PAGE
           and job.indexed.sides[DST_SIDE].block_count >> job.owner_shift > 4 * job.owners):
        job.owner_shift += 1
    job.end_pair = 0
    while job.end_pair < count:
        job.first_pair = job.end_pair
        job.end_pair = min(job.end_pair + job.owners * max(parts * CHUNK_COST // pair_cost, 1),
                           count)
        if (parallel_for(context, copy_units, job, parts * job.owners,
                         (job.end_pair - job.first_pair) * pair_cost)
                or job.end_pair < count and is_interrupted(context)):
            return 1
    return 0


cdef int copy_indexed(Context* context, const Indexed* indexed, bint is_serial) noexcept nogil:
    cdef Job job
    cdef int64_t count = indexed.count
    cdef int64_t block_bytes = count_items(&indexed.block) * indexed.block.itemsize
    cdef int64_t offsets[2]
    if indexed.sides[DST_SIDE].index_size == indexed.sides[SRC_SIDE].index_size == 0:
        job.inner.nest = indexed.block
        push_axis(&job.inner.nest, count, indexed.sides[DST_SIDE].block_stride,
                  indexed.sides[SRC_SIDE].block_stride)
        simplify(&job.inner.nest)
        if not is_serial:
            return copy_nest(context, &job.inner)
        copy_nest_here(&job.inner)
        return 0
    job.indexed = indexed
    split_block(&job)
    job.grid.reach = reach_of(context, 2 * count * block_bytes)
    job.is_plain = job.inner.nest.ndim == 0 and job.grid.itemsize <= RUN_BYTES
    if job.is_plain:
        job.inner.tile_count, job.inner.cost = 1, job.grid.itemsize
    else:
        plan_tiles(&job.inner, job.grid.reach)
    cdef int64_t inner_cost = job.inner.cost + 2 * ITEM_COST
    cdef int64_t pair_cost = count_items(&job.outer) * job.rows.extent * inner_cost
    job.owners = job.owner_shift = job.first_pair = 0
    job.end_pair = job.unit_pairs = count
    job.unit_rows, job.unit_tiles = job.rows.extent, job.inner.tile_count
    if is_serial or is_small(count * pair_cost):
        if job.outer.ndim > 0 or job.grid.reach == STREAMED:
            return copy_units(&job, 0, count_parts(&job))
        offsets[DST_SIDE] = offsets[SRC_SIDE] = 0
        copy_pairs(&job, 0, count, 0, offsets, job.unit_rows, 0)
        return 0

    cdef int64_t unit_cost = min(share_cost(), <int64_t>RUN_BYTES) // 4
    job.unit_tiles = max(unit_cost // max(inner_cost // job.inner.tile_count, 1), 1)
    job.unit_pairs = max(unit_cost // inner_cost, 1)
    job.unit_rows = max(job.unit_pairs // count, 1)
    if (indexed.in_order[DST_SIDE] or indexed.sides[DST_SIDE].index_size == 0
            or pair_cost >= 2 * LINE and meets_no_destination(indexed, DST_SIDE)):
        return parallel_for(context, copy_units, &job, count_parts(&job) * count_groups(&job),
                            count * pair_cost)
    return copy_by_owner(context, &job, pair_cost)
