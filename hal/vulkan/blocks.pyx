"""Lowers copy_blocks. Indices are checked where they are, and become pairs of byte offsets."""
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc

from hal.core.blocks cimport FIRST_INDEX_REGION, BlockParameters, describe_bad_index
from hal.core.command cimport (
    Command, Operation, Region, parameters_of, regions_of, resolve_region,
)
from hal.core.dispatch cimport ranges_meet
from hal.core.run cimport BAD_INDEX, Pass, Run, fail_command
from hal.native.kernel cimport MESSAGE_SIZE
from hal.runtime.indexed cimport BadIndex, Indexed, check_indices, widen_indices
from hal.runtime.nest cimport count_items
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE, BlockSide
from hal.vulkan.api cimport VK_ERROR_OUT_OF_HOST_MEMORY, VK_SUCCESS, VkResult
from hal.vulkan.encoder cimport embed, launch
from hal.vulkan.heap cimport Place, device_address_of, shifted
from hal.vulkan.stream cimport (
    Stream, Verdict, add_check, add_load, await_host_bytes, barrier, make_room, take_scratch,
)
from hal.vulkan.transfers cimport (
    Repeats, Route, bring, encode_route, fetch, pack_side, place_of, read_route, transfer_route,
)


cdef enum:
    CHECK, CLAIM, PAIR  # the steps of index.comp

cdef enum:
    WIDENED_AT_ONCE = 256

cdef int64_t LEFT_OUT = INT64_MAX  # as a pair's destination


cdef struct Pair:  # as in memory.glsl
    int64_t offsets[2]


cdef struct IndexArguments:  # as in index.comp
    uint64_t sides
    uint64_t indices[2]
    uint64_t pairs
    uint64_t winners
    uint64_t verdict
    uint32_t count
    uint32_t step
    uint32_t winner_bits


cdef struct Job:
    const Pass* current
    const Command* command
    const Region* regions
    const BlockSide* sides
    int64_t count
    Route block  # block 0 of each side
    int64_t block_size
    Place indices[2]
    Place packed  # if it has a chunk, the blocks go by way of it


cdef void report_index(Run* run, const Pass* current, const Command* command,
                       Verdict verdict) noexcept nogil:
    cdef const BlockParameters* parameters = <BlockParameters*>parameters_of(
        <Operation*>command.detail)
    cdef char[MESSAGE_SIZE] message
    describe_bad_index(message, &parameters.sides[verdict.detail], verdict.detail, verdict.position,
                       verdict.value)
    fail_command(run, current, command, BAD_INDEX, message)


cdef VkResult pair_on_device(Stream* stream, Job* job, Place* pairs) noexcept nogil:
    cdef const Region* region
    cdef IndexArguments arguments
    cdef Place winners, sides
    cdef int side
    cdef bint may_repeat = job.sides[DST_SIDE].index_size and job.block_size
    arguments.winner_bits = 1
    while <int64_t>1 << arguments.winner_bits < 2 * job.count:
        arguments.winner_bits += 1
    cdef VkResult result = (
        take_scratch(stream, job.count * sizeof(Pair), pairs)
        or may_repeat and take_scratch(stream, <int64_t>4 << arguments.winner_bits, &winners))
    for side in range(2):
        region = job.regions + FIRST_INDEX_REGION + side
        arguments.indices[side] = 0
        if job.sides[side].index_size:
            result = result or bring(stream, &job.indices[side], region.low, region.high)
            if not result:
                arguments.indices[side] = device_address_of(job.indices[side])
    result = (result or make_room(stream)
              or embed(stream.encoder, job.sides, 2 * sizeof(BlockSide), &sides)
              or add_check(stream, job.current, job.command, report_index, &arguments.verdict))
    if result:
        return result
    arguments.sides, arguments.pairs = device_address_of(sides), device_address_of(pairs[0])
    arguments.winners = device_address_of(winners) if may_repeat else 0
    arguments.count = job.count
    for arguments.step in range(PAIR + 1):
        if arguments.step != CLAIM or may_repeat:
            result = (result or launch(stream.encoder, stream.toolkit.index, &arguments, job.count)
                      or barrier(stream))
    return result


cdef VkResult write_pairs(const Indexed* indexed, Pair* pairs) noexcept nogil:
    """Going backwards, the first pair to name a destination is the one that wins."""
    cdef const BlockSide* sides = &indexed.sides[0]
    cdef uint64_t* taken = <uint64_t*>calloc(sides[DST_SIDE].block_count // 64 + 1, 8)
    if taken == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    cdef uint64_t[2][WIDENED_AT_ONCE] widened
    cdef uint64_t index
    cdef int64_t k, count, first = indexed.count
    cdef bint is_copied
    cdef int side
    while first:
        count = min(first, <int64_t>WIDENED_AT_ONCE)
        first -= count
        for side in range(2):
            if sides[side].index_size:
                widen_indices(indexed, side, first, count, widened[side])
        for k in range(count - 1, -1, -1):
            is_copied = True
            for side in range(SRC_SIDE, -1, -1):
                index = widened[side][k] if sides[side].index_size else <uint64_t>(first + k)
                pairs[first + k].offsets[side] = index * sides[side].block_stride
                # Another thread may have changed an index since it was checked.
                if (index >= <uint64_t>sides[side].block_count
                        or sides[side].skips and index == <uint64_t>sides[side].skip):
                    is_copied = False
            if is_copied and not taken[index >> 6] >> (index & 63) & 1:
                taken[index >> 6] |= <uint64_t>1 << (index & 63)
            else:
                pairs[first + k].offsets[DST_SIDE] = LEFT_OUT
    free(taken)
    return VK_SUCCESS


cdef VkResult read_indices(Stream* stream, const Job* job, int side, const char** indices,
                           char** fetched) noexcept nogil:
    """Let the host read one side's indices. The caller frees `fetched`."""
    cdef const Region* region = job.regions + FIRST_INDEX_REGION + side
    cdef Place place = job.indices[side]
    indices[0] = <char*>place.address
    if place.chunk == NULL:
        return await_host_bytes(stream, place.address + region.low, place.address + region.high)
    fetched[0] = <char*>malloc(region.high - region.low)
    if fetched[0] == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    indices[0] = fetched[0] - region.low
    return fetch(stream, fetched[0], shifted(place, region.low), region.high - region.low)


cdef VkResult pair_on_host(Stream* stream, const Job* job, Pair** pairs) noexcept nogil:
    """Leaves `pairs` NULL if nothing is to be copied. The caller frees it."""
    cdef Indexed indexed
    cdef BadIndex bad = BadIndex(-1, 0, 0)
    cdef char* fetched[2]
    cdef VkResult result = VK_SUCCESS
    cdef int side
    indexed.count = job.count
    for side in range(2):
        indexed.sides[side], indexed.in_order[side] = job.sides[side], False
        fetched[side] = NULL
        result = result or read_indices(stream, job, side, &indexed.indices[side], &fetched[side])
    if not result and stream.run != NULL:  # a recording's indices are lists, checked long ago
        check_indices(&stream.staging, &indexed, &bad)
    if bad.position >= 0:
        report_index(stream.run, job.current, job.command,
                     Verdict(bad.bits, bad.position, bad.side))
    elif not result and job.block_size:
        pairs[0] = <Pair*>malloc(job.count * sizeof(Pair))
        result = (VK_ERROR_OUT_OF_HOST_MEMORY if pairs[0] == NULL
                  else write_pairs(&indexed, pairs[0]))
    free(fetched[DST_SIDE])
    free(fetched[SRC_SIDE])
    return result


cdef VkResult copy_leg(Stream* stream, const Job* job, int packed_side, const Pair* listed,
                       Place pairs) noexcept nogil:
    """Copy the blocks, with one side in `job.packed` unless `packed_side` is -1.

    It takes one dispatch if the pairs are on the device, else a transfer for each `listed` pair.
    """
    cdef Route route = job.block
    cdef Repeats repeats
    cdef int side
    if packed_side >= 0:
        pack_side(&route, packed_side, job.packed)
    for side in range(2):
        repeats.is_paired[side] = side != packed_side
        repeats.strides[side] = (job.block_size if side == packed_side
                                 else job.sides[side].block_stride)
    if pairs.chunk != NULL:
        repeats.pairs, repeats.count = device_address_of(pairs), job.count
        return encode_route(stream, &route, &repeats)
    cdef char* starts[2]
    starts[DST_SIDE], starts[SRC_SIDE] = route.nest.starts[DST_SIDE], route.nest.starts[SRC_SIDE]
    cdef VkResult result = VK_SUCCESS
    cdef int64_t k
    for k in range(job.count):
        if listed[k].offsets[DST_SIDE] != LEFT_OUT:
            for side in range(2):
                route.nest.starts[side] = starts[side] + (
                    listed[k].offsets[side] if repeats.is_paired[side] else k * job.block_size)
            result = transfer_route(stream, &route)
            if result:
                break
            add_load(stream, 64)  # the block's row and its host move
    return result


cdef VkResult copy_pairs(Stream* stream, const Job* job, const Pair* listed,
                         Place pairs) noexcept nogil:
    if job.packed.chunk == NULL:
        return copy_leg(stream, job, -1, listed, pairs)
    return (copy_leg(stream, job, DST_SIDE, listed, pairs) or barrier(stream)
            or copy_leg(stream, job, SRC_SIDE, listed, pairs))


cdef VkResult perform_blocks(Stream* stream, const Pass* current,
                             const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef const BlockParameters* parameters = <BlockParameters*>parameters_of(operation)
    if parameters.count == 0:
        return VK_SUCCESS
    cdef Job job
    cdef Place pairs = Place(NULL, 0)
    cdef int side
    job.current, job.command, job.regions = current, command, regions_of(operation)
    job.sides = &parameters.sides[0]
    job.count, job.block_size = parameters.count, 0
    job.packed = Place(NULL, 0)
    if read_route(&job.block, stream.toolkit.heap, operation, current.slots):
        job.block_size = count_items(&job.block.nest) * job.block.nest.itemsize
    for side in range(2):
        job.indices[side] = Place(NULL, 0)
        if job.sides[side].index_size:
            job.indices[side] = place_of(stream.toolkit.heap, operation, FIRST_INDEX_REGION + side,
                                         current.slots)
    cdef int sides_on_device = (job.block.chunks[DST_SIDE] != NULL) + (
        job.block.chunks[SRC_SIDE] != NULL)
    cdef VkResult result = VK_SUCCESS
    if sides_on_device == 0 or ranges_meet(
            job.regions, resolve_region(operation, DST_SIDE, current.slots),
            job.regions + 1, resolve_region(operation, SRC_SIDE, current.slots)):
        result = take_scratch(stream, job.count * job.block_size, &job.packed)

    if sides_on_device == 2 and (job.indices[0].chunk != NULL or job.indices[1].chunk != NULL):
        return (result or pair_on_device(stream, &job, &pairs)
                or job.block_size != 0 and copy_pairs(stream, &job, NULL, pairs))
    cdef Pair* listed = NULL
    result = result or pair_on_host(stream, &job, &listed)
    if listed != NULL and sides_on_device == 2:
        result = (result or make_room(stream)
                  or embed(stream.encoder, listed, job.count * sizeof(Pair), &pairs))
        add_load(stream, job.count * sizeof(Pair))
    if listed != NULL:
        result = result or copy_pairs(stream, &job, listed, pairs)
    free(listed)
    return result
