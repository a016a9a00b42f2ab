"""Runs an apply that is in no chain, on the pool."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from hal.core.apply cimport (
    Application, application_of, can_stream, grains_in, measured_cost, needs_long_chunks,
)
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
from hal.core.dispatch cimport ranges_meet
from hal.core.float_errors cimport report_flags
from hal.core.routine cimport GRAIN, MOST_OPERANDS
from hal.core.run cimport OUT_OF_MEMORY, Pass, Run, fail_command
from hal.core.thread_settings cimport SavedSettings, Settings, enter_settings, restore_settings
from hal.core.walk cimport Walk, interferes, walk_of
from hal.host.items cimport Hand, apply_to_items, first_line, open_hand, pool_flags
from hal.host.memory cimport Block, acquire_block, release_block
from hal.native.sync cimport Atomic, add_relaxed, load_relaxed, now, store_relaxed
from hal.native.vector cimport LINE, end_streaming
from hal.runtime.context cimport Body, is_interrupted
from hal.runtime.machine cimport STREAMED, reach_of
from hal.runtime.pool cimport Meter, measured_for, threads_of
from hal.runtime.strided cimport copy_strided
from hal.runtime.tuning cimport (
    CHAIN_TILE_BYTES, MIN_SERIAL_ITEMS, POLL_NANOSECONDS, STREAMED_PIECE, share_cost,
)


cdef struct Lone:
    Run* run
    const Pass* current
    const Command* command
    const Operation* operation
    Atomic flags  # the floating-point flags of all threads
    # These are for long chunks only.
    Atomic next_grain  # relaxed
    int threads


cdef int apply_to_grains(void* argument, int64_t begin, int64_t end) noexcept nogil:
    cdef Lone* lone = <Lone*>argument
    cdef Hand hand
    open_hand(&hand, lone.run, lone.current)
    if apply_to_items(&hand, lone.command, lone.operation, begin * GRAIN,
                      min(end * GRAIN, application_of(lone.operation).items) - begin * GRAIN, NULL):
        return 1
    pool_flags(&lone.flags, hand.flags)
    return 0


cdef int stream_grains(void* argument, int64_t begin, int64_t end) noexcept nogil:
    """The same, sparing memory the reads that come before ordinary stores."""
    cdef Lone* lone = <Lone*>argument
    cdef const Operation* operation = lone.operation
    cdef char space[CHAIN_TILE_BYTES + LINE]
    cdef int64_t first = begin * GRAIN, last = min(end * GRAIN, application_of(operation).items)
    cdef int64_t itemsize = regions_of(operation)[operation.region_count - 1].itemsize
    cdef int64_t tile = GRAIN * grains_in(STREAMED_PIECE // itemsize)
    cdef int status = 0
    cdef Hand hand
    open_hand(&hand, lone.run, lone.current)
    while first < last and not status:
        status = apply_to_items(&hand, lone.command, operation, first, min(tile, last - first),
                                first_line(space))
        pool_flags(&lone.flags, hand.flags)
        first += tile
    end_streaming()
    return status


cdef bint should_stream(Run* run, const Pass* current, const Operation* operation) noexcept nogil:
    cdef const Region* regions = regions_of(operation)
    cdef int index, last = operation.region_count - 1
    cdef int64_t touched = regions[last].high
    if not can_stream(operation):
        return False
    for index in range(last):
        if (resolve_region(operation, index, current.slots)
                == resolve_region(operation, last, current.slots)):
            return False  # its lines are read anyway
        touched += regions[index].high - regions[index].low
    return reach_of(&run.context, touched) == STREAMED


cdef int take_long_chunks(void* argument, int64_t _begin, int64_t _end) noexcept nogil:
    """One thread's part: it takes on the settings once, and then chunks until none is left.

    The chunks are as long as the wait for Ctrl-C may be, since one call may wait for the GIL or
    start a thread pool.
    """
    cdef Lone* lone = <Lone*>argument
    cdef const Application* application = application_of(lone.operation)
    cdef int64_t grains = grains_in(application.items)
    cdef int64_t least = grains_in(MIN_SERIAL_ITEMS) if application.routine.is_serial else 1
    cdef int64_t most = grains if lone.threads == 1 else grains // (4 * lone.threads)
    cdef int64_t first, start, elapsed, take = least
    cdef SavedSettings saved
    cdef int status = 0
    if application.settings != NULL:
        status = enter_settings(lone.run, lone.current, lone.command, application.settings, &saved)
    while not status:
        first = add_relaxed(&lone.next_grain, take)
        if first >= grains:
            break
        take = min(take, grains - first)
        start = now()
        status = is_interrupted(&lone.run.context) or apply_to_grains(lone, first, first + take)
        elapsed = now() - start + 1
        store_relaxed(&application.routine.meter.picoseconds, 1000 * elapsed // take + 1)
        take = max(least, <int64_t>min(<double>take * POLL_NANOSECONDS / elapsed, 8.0 * take,
                                       <double>most))
    if status:
        store_relaxed(&lone.next_grain, grains)
    if application.settings != NULL:
        restore_settings(&saved)
    return status


cdef int share_long_chunks(Lone* lone) noexcept nogil:
    cdef const Application* application = application_of(lone.operation)
    cdef int64_t cost = measured_cost(application.routine, application.items)
    cdef Meter unknown
    store_relaxed(&unknown.picoseconds, 0)
    store_relaxed(&lone.next_grain, 0)
    lone.threads = min(<int64_t>threads_of(&lone.run.context), grains_in(application.items))
    if cost >= 0:
        lone.threads = min(<int64_t>lone.threads, cost // share_cost() + 1)
    if application.routine.is_serial or (<Settings>application.settings).warns or lone.threads == 1:
        lone.threads = 1
        return take_long_chunks(lone, 0, 1)
    return measured_for(&lone.run.context, take_long_chunks, lone, lone.threads, &unknown, False)


cdef inline int share(Run* run, const Pass* current, const Command* command,
                      const Operation* operation) noexcept nogil:
    cdef const Application* application = application_of(operation)
    cdef Body body = apply_to_grains
    cdef Lone lone
    cdef int status
    lone.run, lone.current, lone.command, lone.operation = run, current, command, operation
    store_relaxed(&lone.flags, 0)
    if needs_long_chunks(application):
        status = share_long_chunks(&lone)
    else:
        if (regions_of(operation)[operation.region_count - 1].high >= CHAIN_TILE_BYTES
                and should_stream(run, current, operation)):
            body = stream_grains
        status = measured_for(&run.context, body, &lone, grains_in(application.items),
                              &application.routine.meter, application.routine.bounded)
    if status or not load_relaxed(&lone.flags):
        return status
    return report_flags(run, current, command, &application.float_check, load_relaxed(&lone.flags))


cdef int set_aside(Run* run, const Pass* current, const Command* command, Operation* operation,
                   int index, Block* block) noexcept nogil:
    """Copy an input into a new block, and have `operation` read it there."""
    cdef int64_t shape[MOST_DIMENSIONS]
    cdef int64_t given[MOST_DIMENSIONS]
    cdef int64_t* strides = strides_of(operation, index)
    cdef Region* region = regions_of(operation) + index
    cdef const char* source = <char*>resolve(region.address, current.slots)
    cdef int64_t size = region.itemsize
    cdef int axis
    for axis in reversed(range(operation.ndim)):
        given[axis] = strides[axis]
        shape[axis] = shape_of(operation)[axis] if given[axis] else 1
        strides[axis] = size if given[axis] else 0
        size *= shape[axis]
    if not acquire_block(block, size, LINE):
        block.data = NULL
        return fail_command(run, current, command, OUT_OF_MEMORY,
                            "no memory to copy an input that overlaps an output")
    region[0] = Region(<uint64_t>block.data, 0, size, region.itemsize, region.access)
    return copy_strided(&run.context, block.data, NULL, source, given, operation.ndim, shape,
                        region.itemsize)


cdef int apply_to_copies(Run* run, const Pass* current, const Command* command,
                         uint64_t endangered) noexcept nogil:
    cdef Block blocks[MOST_OPERANDS]
    cdef int index, count = 0, status = 0
    cdef Operation* operation = <Operation*>malloc(command.detail_size)
    if operation == NULL:
        return fail_command(run, current, command, OUT_OF_MEMORY, "no memory for the command")
    memcpy(operation, command.detail, command.detail_size)
    for index in range(operation.region_count):
        if endangered >> index & 1 and not status:
            status = set_aside(run, current, command, operation, index, blocks + count)
            count += blocks[count].data != NULL
    if not status:
        status = share(run, current, command, operation)
    for index in range(count):
        release_block(blocks + index)
    free(operation)
    return status


cdef inline bint is_harmless(const Operation* operation, const uint64_t* slots, int output,
                             int other) noexcept nogil:
    """A quick test that two operands lie apart, or are one row of an input and its output."""
    cdef const Region* first = regions_of(operation) + output
    cdef const Region* second = regions_of(operation) + other
    if second.access == 0:
        return True
    cdef uint64_t here = resolve(first.address, slots), there = resolve(second.address, slots)
    return not ranges_meet(first, here, second, there) or (
        here == there and operation.ndim == 1
        and first.itemsize == second.itemsize
        and strides_of(operation, output)[0] == strides_of(operation, other)[0])


cdef bint is_endangered(const Operation* operation, const uint64_t* slots, int output,
                        int source) noexcept nogil:
    """Whether writing an output would overwrite items of an input too soon."""
    cdef Walk written = walk_of(operation, output, resolve_region(operation, output, slots))
    cdef Walk read = walk_of(operation, source, resolve_region(operation, source, slots))
    return interferes(&written, &read)


cdef int execute_apply(Run* run, const Pass* current, const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef const Application* application = application_of(operation)
    cdef int output, source
    cdef uint64_t endangered = 0  # a bit for each input
    if application.items == 0:
        return 0
    for output in range(application.routine.input_count, operation.region_count):
        for source in range(application.routine.input_count):
            if (not is_harmless(operation, current.slots, output, source)
                    and is_endangered(operation, current.slots, output, source)):
                endangered |= <uint64_t>1 << source
    if endangered:
        return apply_to_copies(run, current, command, endangered)
    return share(run, current, command, operation)
