"""Runs strided and block copies on the host, through a temporary where their operands overlap."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdio cimport snprintf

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
from hal.runtime.machine cimport NEAR
from hal.runtime.nest cimport Nest, count_items, open_nest, push_axes, push_axis, simplify
from hal.runtime.overlap cimport Spread, may_overlap, open_spread, spread_along
from hal.runtime.pool cimport threads_of
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE, BlockSide
from hal.runtime.strided cimport Tiling, copy_nest, copy_nest_here
from hal.runtime.transfer cimport is_small
from hal.runtime.tuning cimport CHUNK_COST, ITEM_COST


cdef struct Temporary:
    Block block
    char small[1024]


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


cdef bint blocks_may_overlap(const Indexed* indexed) noexcept nogil:
    cdef const Nest* block = &indexed.block
    cdef const BlockSide* sides = &indexed.sides[0]
    cdef Spread spreads[2]
    cdef int side
    if (block.starts[DST_SIDE] == block.starts[SRC_SIDE] and has_equal_strides(block)
            and sides[DST_SIDE].block_stride == sides[SRC_SIDE].block_stride
            and sides[DST_SIDE].block_count >= sides[SRC_SIDE].block_count):
        return not keeps_sides_apart(indexed)
    for side in range(2):
        open_spread(&spreads[side], block, side)
        spread_along(&spreads[side], sides[side].block_count, sides[side].block_stride)
    return may_overlap(&spreads[DST_SIDE], &spreads[SRC_SIDE])


cdef void capture_index(Indexed* indexed, int side, uint64_t* captured) noexcept nogil:
    cdef BlockSide* layout = &indexed.sides[side]
    widen_indices(indexed, side, 0, indexed.count, captured)
    indexed.indices[side] = <char*>captured
    layout.index_size = layout.index_stride = sizeof(uint64_t)
    layout.is_swapped = False


cdef int copy_blocks_through(Context* context, Indexed* indexed, char* packed) noexcept nogil:
    """Gather every pair's source into `packed`, then scatter from there."""
    cdef Indexed gather = indexed[0]
    cdef int64_t size = indexed.block.itemsize
    cdef int axis
    for axis in range(indexed.block.ndim - 1, -1, -1):
        gather.block.strides[DST_SIDE][axis] = indexed.block.strides[SRC_SIDE][axis] = size
        size *= indexed.block.shape[axis]
    gather.block.starts[DST_SIDE] = indexed.block.starts[SRC_SIDE] = packed
    gather.sides[DST_SIDE].block_stride = indexed.sides[SRC_SIDE].block_stride = size
    gather.in_order[DST_SIDE] = indexed.in_order[SRC_SIDE] = True
    return copy_indexed(context, &gather) or copy_indexed(context, indexed)


cdef int copy_overlapping_blocks(Run* run, const Pass* current, const Command* command,
                                 Indexed* indexed, const bint* aliased,
                                 bint overlaps) noexcept nogil:
    """Use one temporary for the indices that lie in the destination and, if need be, the blocks."""
    cdef int64_t index_bytes = indexed.count * sizeof(uint64_t)
    cdef int64_t size = index_bytes * (aliased[DST_SIDE] + aliased[SRC_SIDE])
    cdef Temporary temporary
    cdef int side, stopped
    if overlaps:
        size += indexed.count * count_items(&indexed.block) * indexed.block.itemsize
    cdef char* space = open_temporary(&temporary, size, run, current, command)
    if space == NULL:
        return 1
    for side in range(2):
        if aliased[side]:
            capture_index(indexed, side, <uint64_t*>space)
            space += index_bytes
    if overlaps:
        stopped = copy_blocks_through(&run.context, indexed, space)
    else:
        stopped = copy_indexed(&run.context, indexed)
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
    return copy_indexed(&run.context, &indexed)
