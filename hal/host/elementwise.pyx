"""Shares an apply, or a chain of elementwise commands, among the pool's threads."""
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from hal.core.apply cimport Application, application_of, grains_in
from hal.core.command cimport (
    MOST_DIMENSIONS,
    Command,
    Operation,
    Region,
    regions_of,
    resolve,
    resolve_region,
    shape_of,
    strides_of,
)
from hal.core.loop cimport GRAIN, MOST_OPERANDS
from hal.core.plan cimport HOME_ALIGNMENT, Chain
from hal.core.run cimport FAILED, OUT_OF_MEMORY, Pass, Run, fail_command
from hal.core.walk cimport Walk, interferes, may_overlap, walk_of
from hal.host.items cimport Hand, apply_to_items, open_hand, run_tile
from hal.host.memory cimport Block, acquire_block, release_block
from hal.native.sync cimport load_relaxed
from hal.runtime.pool cimport measured_for, pool_width
from hal.runtime.strided cimport copy_strided
from hal.runtime.tuning cimport LEAST_TILE, CHAIN_TILE_BYTES, share_cost


cdef struct Lone:
    Run* run
    const Pass* current
    const Command* command
    const Operation* operation


cdef struct Tiling:
    Run* run
    const Pass* current
    const Chain* chain
    int64_t link_count
    int64_t tile


cdef int apply_to_grains(void* argument, int64_t begin, int64_t end) noexcept nogil:
    cdef const Lone* lone = <Lone*>argument
    cdef Hand hand
    open_hand(&hand, lone.run, lone.current)
    return apply_to_items(&hand, lone.command, lone.operation, begin * GRAIN,
                          min(end * GRAIN, application_of(lone.operation).items) - begin * GRAIN)


cdef inline int share(Run* run, const Pass* current, const Command* command,
                      const Operation* operation) noexcept nogil:
    cdef const Application* application = application_of(operation)
    cdef Lone lone = Lone(run, current, command, operation)
    return measured_for(&run.context, apply_to_grains, &lone, grains_in(application.items),
                        &application.routine.meter, application.routine.is_ufunc)


cdef int set_aside(Lone* lone, Operation* operation, int index, Block* block) noexcept nogil:
    """Copy an input into a new block, and have `operation` read it there."""
    cdef int64_t shape[MOST_DIMENSIONS]
    cdef int64_t given[MOST_DIMENSIONS]
    cdef int64_t* strides = strides_of(operation, index)
    cdef Region* region = regions_of(operation) + index
    cdef const char* source = <char*>resolve(region.address, lone.current.slots)
    cdef int64_t size = region.itemsize
    cdef int axis
    for axis in reversed(range(operation.ndim)):
        given[axis] = strides[axis]
        shape[axis] = shape_of(operation)[axis] if given[axis] else 1
        strides[axis] = size if given[axis] else 0
        size *= shape[axis]
    if not acquire_block(block, size, HOME_ALIGNMENT):
        block.data = NULL
        return fail_command(lone.run, lone.current, lone.command, OUT_OF_MEMORY,
                            "no memory to copy an input that overlaps an output")
    region[0] = Region(<uint64_t>block.data, 0, size, region.itemsize, region.access)
    return copy_strided(&lone.run.context, block.data, NULL, source, given, operation.ndim, shape,
                        region.itemsize)


cdef int apply_to_copies(Run* run, const Pass* current, const Command* command,
                         uint64_t endangered) noexcept nogil:
    cdef Block blocks[MOST_OPERANDS]
    cdef int index, count = 0, status = 0
    cdef Operation* operation = <Operation*>malloc(command.detail_size)
    cdef Lone lone = Lone(run, current, command, operation)
    if operation == NULL:
        return fail_command(run, current, command, OUT_OF_MEMORY, "no memory for the command")
    memcpy(operation, command.detail, command.detail_size)
    for index in range(operation.region_count):
        if endangered >> index & 1 and not status:
            status = set_aside(&lone, operation, index, blocks + count)
            count += blocks[count].data != NULL
    if not status:
        status = share(run, current, command, operation)
    for index in range(count):
        release_block(blocks + index)
    free(operation)
    return status


cdef int execute_apply(Run* run, const Pass* current, const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef const Application* application = application_of(operation)
    cdef int index, other, input_count = application.routine.input_count
    cdef uint64_t endangered = 0  # a bit for each input that an output would overwrite too soon
    cdef Walk output, operand
    if application.items == 0:
        return 0
    for index in range(input_count, operation.region_count):
        output = walk_of(operation, index, resolve_region(operation, index, current.slots))
        for other in range(index):
            operand = walk_of(operation, other, resolve_region(operation, other, current.slots))
            if other < input_count:
                endangered |= <uint64_t>interferes(&output, &operand) << other
            elif not application.outputs_disjoint and may_overlap(&output, &operand):
                return fail_command(run, current, command, FAILED,
                                    "two of its outputs are bound to memory that overlaps")
    if endangered:
        return apply_to_copies(run, current, command, endangered)
    return share(run, current, command, operation)


cdef int run_tiles(void* argument, int64_t begin, int64_t end) noexcept nogil:
    cdef const Tiling* tiling = <Tiling*>argument
    cdef const Chain* chain = tiling.chain
    cdef char space[2 * CHAIN_TILE_BYTES + HOME_ALIGNMENT]
    cdef Block block
    cdef Hand hand
    cdef int64_t first = begin * tiling.tile, last = min(end * tiling.tile, chain.items)
    cdef int status = 0
    cdef bint fits = chain.scratch_size <= 2 * CHAIN_TILE_BYTES
    open_hand(&hand, tiling.run, tiling.current)
    if fits:
        hand.scratch = <char*>((<uintptr_t>&space[0] + HOME_ALIGNMENT - 1) & -HOME_ALIGNMENT)
    elif acquire_block(&block, chain.scratch_size, HOME_ALIGNMENT):
        hand.scratch = block.data
    else:
        return fail_command(tiling.run, tiling.current, chain.links[0], OUT_OF_MEMORY,
                            "no memory for a tile of the temporaries")
    while first < last and not status:
        status = run_tile(&hand, chain.links, tiling.link_count, chain.items, first,
                          min(tiling.tile, last - first))
        first += tiling.tile
    if not fits:
        release_block(&block)
    return status


cdef int execute_chain(Run* run, const Pass* current, Chain* chain, int64_t cost) noexcept nogil:
    cdef Tiling tiling = Tiling(run, current, chain, chain.link_count, chain.tile)
    cdef int64_t threads = min(<int64_t>pool_width(run.context.pool), cost // share_cost())
    cdef int64_t rounds
    # A command that was hoisted from among the links may have failed.
    while tiling.link_count and (chain.links[tiling.link_count - 1] - current.commands
                                 > load_relaxed(&run.failed_at)):
        tiling.link_count -= 1
    if threads > 1:  # the same number of tiles for each, which matters when there are few
        rounds = (chain.items - 1) // (threads * chain.tile) + 1
        tiling.tile = GRAIN * grains_in((chain.items - 1) // (threads * rounds) + 1)
        tiling.tile = max(tiling.tile, <int64_t>LEAST_TILE)
    return measured_for(&run.context, run_tiles, &tiling, (chain.items - 1) // tiling.tile + 1,
                        &chain.meter, chain.bounded)
