"""Runs strided and block copies on the host, through a temporary where their operands overlap."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport llabs

from hal.core.blocks cimport FIRST_INDEX_REGION, BlockParameters, describe_bad_index
from hal.core.command cimport (
    Command,
    Operation,
    Region,
    parameters_of,
    regions_of,
    resolve_region,
    shape_of,
    strides_of,
)
from hal.core.run cimport BAD_INDEX, OUT_OF_MEMORY, Pass, Run, fail_command
from hal.host.memory cimport Block, acquire_block, release_block
from hal.native.kernel cimport MESSAGE_SIZE
from hal.native.vector cimport LINE
from hal.runtime.context cimport Context, is_interrupted
from hal.runtime.grid cimport Grid, move_grid
from hal.runtime.indexed cimport (
    BadIndex,
    Indexed,
    check_indices,
    copy_indexed,
    keeps_sides_apart,
    widen_indices,
)
from hal.runtime.machine cimport NEAR, STREAMED, reach_of
from hal.runtime.nest cimport (
    Nest,
    arrange_axes,
    count_items,
    open_nest,
    push_axes,
    push_axis,
    simplify,
)
from hal.runtime.overlap cimport Spread, may_overlap, open_spread, spread_along
from hal.runtime.pool cimport parallel_for, threads_of
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE, BlockSide
from hal.runtime.strided cimport Tiling, copy_nest, copy_nest_here, count_pieces
from hal.runtime.transfer cimport is_small
from hal.runtime.tuning cimport (
    CHUNK_COST,
    CROSS_CORE_SLOWDOWN,
    ITEM_COST,
    MIN_MARKED_BLOCK_BYTES,
    MIN_SLICE_RUN,
    MOST_SERIAL_BLOCK_BYTES,
    PAGE,
    SLICE_BYTES,
)


cdef struct Temporary:
    Block block
    char small[1024]


# Blocks go through a temporary in slices of their first axis. That axis has `width` spans, and each
# round copies one slice of every span.
cdef struct Slices:
    Context* context
    const Indexed* indexed
    int64_t thickness
    int64_t span
    int64_t start  # of this round's slices in their spans; changes only between rounds
    int64_t width  # more than 1 only if no slice touches another's bytes
    bint is_serial  # one thread gathers and scatters all of a slice
    char* packed  # `width` parts of `size` bytes, one for each slice of a round
    int64_t size


cdef char* open_temporary(Temporary* temporary, int64_t size, Run* run, const Pass* current,
                          const Command* command) noexcept nogil:
    """Return NULL once it has failed the command."""
    cdef char message[MESSAGE_SIZE]
    temporary.block.data = NULL
    if 0 <= size <= <int64_t>sizeof(temporary.small):
        return temporary.small
    if size > 0 and acquire_block(&temporary.block, size, LINE):
        return temporary.block.data
    snprintf(message, MESSAGE_SIZE, "no memory for the %llu bytes that overlapping operands need",
             <unsigned long long>size)
    fail_command(run, current, command, OUT_OF_MEMORY, message)
    return NULL


cdef inline void close_temporary(Temporary* temporary) noexcept nogil:
    if temporary.block.data != NULL:
        release_block(&temporary.block)


cdef inline void read_nest(Nest* nest, const Operation* operation,
                           const uint64_t* slots) noexcept nogil:
    open_nest(nest, <char*>resolve_region(operation, DST_SIDE, slots),
              <char*>resolve_region(operation, SRC_SIDE, slots), regions_of(operation).itemsize)
    push_axes(nest, operation.ndim, shape_of(operation), strides_of(operation, DST_SIDE),
              strides_of(operation, SRC_SIDE))


cdef inline bint meets_destination(const Operation* operation, int index,
                                   const uint64_t* slots) noexcept nogil:
    """Whether the byte ranges of a region and of the destination meet."""
    cdef const Region* dst = regions_of(operation)
    cdef const Region* other = dst + index
    cdef int64_t distance = (resolve_region(operation, index, slots)
                             - resolve_region(operation, DST_SIDE, slots))
    return (other.low < other.high and dst.low < distance + other.high
            and distance + other.low < dst.high)


cdef bint has_equal_strides(const Nest* nest) noexcept nogil:
    cdef int axis
    for axis in range(nest.ndim):
        if nest.strides[DST_SIDE][axis] != nest.strides[SRC_SIDE][axis]:
            return False
    return True


cdef int shift_items(Context* context, const Nest* nest) noexcept nogil:
    """Move a row of items along itself, starting from the end that frees its source first."""
    cdef char* dst = nest.starts[DST_SIDE]
    cdef const char* src = nest.starts[SRC_SIDE]
    cdef int64_t count, left = nest.shape[0], step = nest.strides[DST_SIDE][0]
    cdef Grid grid
    if dst > src:
        dst, src, step = dst + (left - 1) * step, src + (left - 1) * step, -step
    grid.itemsize, grid.reach = nest.itemsize, NEAR
    grid.row_strides[DST_SIDE] = grid.row_strides[SRC_SIDE] = 0
    grid.column_strides[DST_SIDE] = grid.column_strides[SRC_SIDE] = step
    while True:
        count = min(left, CHUNK_COST // (nest.itemsize + ITEM_COST) + 1)
        move_grid(&grid, dst, src, 1, count, NULL)
        dst, src, left = dst + count * step, src + count * step, left - count
        if left == 0 or is_interrupted(context):
            return left != 0


cdef int copy_overlapping(Run* run, const Pass* current, const Command* command,
                          Tiling* tiling) noexcept nogil:
    cdef Nest* nest = &tiling.nest
    cdef Spread written, read
    if nest.starts[DST_SIDE] == nest.starts[SRC_SIDE] and has_equal_strides(nest):
        return 0
    open_spread(&written, nest, DST_SIDE)
    open_spread(&read, nest, SRC_SIDE)
    if not may_overlap(&written, &read):
        return copy_nest(&run.context, tiling)
    # A temporary doubles the traffic, which only more than two threads make up for.
    if (nest.ndim == 1 and has_equal_strides(nest) and nest.itemsize <= CHUNK_COST
            and (threads_of(&run.context) <= 2 or is_small(command.length))):
        return shift_items(&run.context, nest)

    # Broadcast axes take no room in the temporary.
    cdef Tiling gather
    cdef int64_t size = nest.itemsize
    cdef int axis
    open_nest(&gather.nest, NULL, nest.starts[SRC_SIDE], size)
    for axis in range(nest.ndim - 1, -1, -1):
        if nest.strides[SRC_SIDE][axis] != 0:
            push_axis(&gather.nest, nest.shape[axis], size, nest.strides[SRC_SIDE][axis])
            nest.strides[SRC_SIDE][axis] = size
            size *= nest.shape[axis]
    cdef Temporary temporary
    cdef char* packed = open_temporary(&temporary, size, run, current, command)
    if packed == NULL:
        return 1
    gather.nest.starts[DST_SIDE] = nest.starts[SRC_SIDE] = packed
    simplify(&gather.nest)
    simplify(nest)
    cdef int stopped = 0
    if command.length <= CHUNK_COST:  # it would only travel between the cores' caches, twice
        copy_nest_here(&gather)
        copy_nest_here(tiling)
    else:
        stopped = copy_nest(&run.context, &gather) or copy_nest(&run.context, tiling)
    close_temporary(&temporary)
    return stopped


cdef int execute_strided(Run* run, const Pass* current, const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef Tiling tiling
    read_nest(&tiling.nest, operation, current.slots)
    simplify(&tiling.nest)
    if tiling.nest.ndim > 0 and meets_destination(operation, SRC_SIDE, current.slots):
        return copy_overlapping(run, current, command, &tiling)
    return copy_nest(&run.context, &tiling)


cdef void spread_blocks(Spread* spread, const Indexed* indexed, const Nest* block,
                        int side) noexcept nogil:
    """Cover `block` in all the blocks of one side, whichever the indices choose."""
    open_spread(spread, block, side)
    spread_along(spread, indexed.sides[side].block_count, indexed.sides[side].block_stride)


cdef bint has_same_blocks(const Indexed* indexed) noexcept nogil:
    """Whether each block of the source is the destination's block of that number."""
    cdef const Nest* block = &indexed.block
    cdef const BlockSide* sides = &indexed.sides[0]
    return (block.starts[DST_SIDE] == block.starts[SRC_SIDE] and has_equal_strides(block)
            and sides[DST_SIDE].block_stride == sides[SRC_SIDE].block_stride
            and sides[DST_SIDE].block_count >= sides[SRC_SIDE].block_count)


cdef bint blocks_may_overlap(const Indexed* indexed) noexcept nogil:
    cdef const Nest* block = &indexed.block
    cdef Spread written, read
    if has_same_blocks(indexed):
        return (count_items(block) * block.itemsize < MIN_MARKED_BLOCK_BYTES
                or not keeps_sides_apart(indexed))
    spread_blocks(&written, indexed, block, DST_SIDE)
    spread_blocks(&read, indexed, block, SRC_SIDE)
    return may_overlap(&written, &read)


cdef void capture_index(Indexed* indexed, int side, uint64_t* captured) noexcept nogil:
    cdef BlockSide* layout = &indexed.sides[side]
    widen_indices(indexed, side, 0, indexed.count, captured)
    indexed.indices[side] = <char*>captured
    layout.index_size = layout.index_stride = sizeof(uint64_t)
    layout.is_swapped = False


cdef inline bint lies_outside_blocks(const Indexed* indexed, int axis) noexcept nogil:
    """Whether an axis of a block is outside the indexed axis in the destination's memory."""
    return (indexed.block.strides[DST_SIDE][axis]
            > llabs(indexed.sides[DST_SIDE].block_stride))


cdef int64_t choose_slice(const Indexed* indexed, int threads) noexcept nogil:
    """Return how much of the block's first axis to copy at a time, in all the pairs.

    It is all of it, unless no slice can write what a later one reads.
    """
    cdef const Nest* block = &indexed.block
    cdef int64_t extent = block.shape[0], run = count_items(block) // extent * block.itemsize
    cdef int64_t thickness = SLICE_BYTES * threads // (run * indexed.count)
    thickness = max(thickness, 1 if lies_outside_blocks(indexed, 0) else MIN_SLICE_RUN // run, 1)
    if 2 * thickness > extent or block.strides[DST_SIDE][0] != block.strides[SRC_SIDE][0]:
        return extent
    if run < LINE <= run * thickness:
        thickness -= thickness % (LINE // run)
    # Both sides move on by the same step, so what holds for the first slice holds for each.
    cdef Nest part = block[0]
    cdef Spread written, read
    part.shape[0] = thickness
    spread_blocks(&written, indexed, &part, DST_SIDE)
    part.shape[0] = extent - thickness
    part.starts[SRC_SIDE] += thickness * part.strides[SRC_SIDE][0]
    spread_blocks(&read, indexed, &part, SRC_SIDE)
    return extent if may_overlap(&written, &read) else thickness


cdef void pack_side(Indexed* indexed, int side, char* packed) noexcept nogil:
    """Make one side a block for each pair, in `packed`, laid out like the destination."""
    cdef int64_t size = indexed.block.itemsize, block_stride = 0
    cdef int axis
    for axis in range(indexed.block.ndim - 1, -1, -1):
        if block_stride == 0 and lies_outside_blocks(indexed, axis):
            block_stride, size = size, size * indexed.count
        indexed.block.strides[side][axis] = size
        size *= indexed.block.shape[axis]
    indexed.block.starts[side] = packed
    indexed.sides[side].block_stride = block_stride or size
    if side == SRC_SIDE and indexed.sides[side].skips:
        indexed.in_order[side] = True
    else:
        indexed.sides[side].index_size = 0


cdef void plan_slices(Slices* slices, Context* context, const Indexed* indexed) noexcept nogil:
    """Keep each cached slice on one thread, unless far more threads could share it."""
    cdef const Nest* block = &indexed.block
    cdef int64_t extent = block.shape[0], block_bytes = count_items(block) * block.itemsize
    cdef int64_t layer_bytes = indexed.count * (block_bytes // extent), width = 1
    cdef int threads = threads_of(context)
    slices.context, slices.indexed, slices.start = context, indexed, 0
    slices.thickness = choose_slice(indexed, 1)
    if has_same_blocks(indexed):
        # A page each, or a core's prefetcher takes the lines that another is writing.
        width = max(min(threads, extent * llabs(block.strides[DST_SIDE][0]) // PAGE), 1)
    slices.span = count_pieces(count_pieces(extent, slices.thickness), width) * slices.thickness
    slices.width = count_pieces(extent, slices.span)
    slices.is_serial = (
        (slices.width * CROSS_CORE_SLOWDOWN > threads or block_bytes <= MOST_SERIAL_BLOCK_BYTES)
        and reach_of(context, 2 * slices.width * slices.thickness * layer_bytes) != STREAMED)
    if not slices.is_serial:
        slices.thickness, slices.span, slices.width = choose_slice(indexed, threads), extent, 1
    slices.size = count_pieces(slices.thickness * layer_bytes, LINE) * LINE


cdef int copy_slices(void* argument, int64_t first, int64_t end) noexcept nogil:
    """Gather a slice of every pair's source into the temporary, and scatter it from there."""
    cdef const Slices* slices = <Slices*>argument
    cdef int64_t unit, start
    cdef Indexed half
    cdef int packed_side, side
    for unit in range(first, end):
        start = slices.start + unit * slices.span
        for packed_side in range(2):
            half = slices.indexed[0]
            half.block.shape[0] = min(slices.thickness, half.block.shape[0] - start)
            for side in range(2):
                half.block.starts[side] += start * half.block.strides[side][0]
            pack_side(&half, packed_side, slices.packed + unit * slices.size)
            if copy_indexed(slices.context, &half, slices.is_serial):
                return 1
    return 0


cdef int copy_blocks_through(Slices* slices) noexcept nogil:
    cdef int64_t count
    while True:
        count = count_pieces(slices.indexed.block.shape[0] - slices.start, slices.span)
        if (copy_slices(slices, 0, 1) if count == 1 else
                parallel_for(slices.context, copy_slices, slices, count, 2 * count * slices.size)):
            return 1
        slices.start += slices.thickness
        if slices.start >= slices.span or is_interrupted(slices.context):
            return slices.start < slices.span


cdef int copy_overlapping_blocks(Run* run, const Pass* current, const Command* command,
                                 Indexed* indexed, const bint* aliased,
                                 bint overlaps) noexcept nogil:
    """Use one temporary for the indices that lie in the destination and, if need be, the blocks."""
    cdef int64_t index_bytes = indexed.count * sizeof(uint64_t)
    cdef int64_t size = index_bytes * (aliased[DST_SIDE] + aliased[SRC_SIDE])
    cdef Nest* block = &indexed.block
    cdef Temporary temporary
    cdef Slices slices
    cdef int side, stopped
    if overlaps:
        arrange_axes(block)
        if block.ndim == 0:
            push_axis(block, 1, 0, 0)
        plan_slices(&slices, &run.context, indexed)
        size += slices.width * slices.size + LINE
    cdef char* space = open_temporary(&temporary, size, run, current, command)
    if space == NULL:
        return 1
    for side in range(2):
        if aliased[side]:
            capture_index(indexed, side, <uint64_t*>space)
            space += index_bytes
    if overlaps:
        # Copies like equal alignment.
        slices.packed = space + <uint64_t>(block.starts[DST_SIDE] - space) % LINE
        stopped = copy_blocks_through(&slices)
    else:
        stopped = copy_indexed(&run.context, indexed, False)
    close_temporary(&temporary)
    return stopped


cdef int execute_blocks(Run* run, const Pass* current, const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef const BlockParameters* parameters = <BlockParameters*>parameters_of(operation)
    cdef char message[MESSAGE_SIZE]
    cdef bint aliased[2]
    cdef Indexed indexed
    cdef BadIndex bad
    cdef int side
    read_nest(&indexed.block, operation, current.slots)
    indexed.count = parameters.count
    for side in range(2):
        indexed.sides[side], indexed.in_order[side] = parameters.sides[side], False
        indexed.indices[side] = <char*>resolve_region(operation, FIRST_INDEX_REGION + side,
                                                      current.slots)
        aliased[side] = meets_destination(operation, FIRST_INDEX_REGION + side, current.slots)
    if check_indices(&run.context, &indexed, &bad):
        return 1
    if bad.position >= 0:
        describe_bad_index(message, &parameters.sides[bad.side], bad.side, bad.position, bad.bits)
        return fail_command(run, current, command, BAD_INDEX, message)
    if indexed.count * count_items(&indexed.block) * indexed.block.itemsize == 0:
        return 0
    cdef bint overlaps = (meets_destination(operation, SRC_SIDE, current.slots)
                          and blocks_may_overlap(&indexed))
    if overlaps or aliased[DST_SIDE] or aliased[SRC_SIDE]:
        return copy_overlapping_blocks(run, current, command, &indexed, aliased, overlaps)
    return copy_indexed(&run.context, &indexed, False)
