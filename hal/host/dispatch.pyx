"""Runs a dispatch on the host: settles its arguments, then shares its grid among threads."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from hal.core.bits cimport WRITE
from hal.core.command cimport Command, Operation, Region, regions_of, resolve
from hal.core.dispatch cimport (
    Dispatch, constants_of, count_items, dispatch_of, geometry_of, needs_of, ranges_meet,
    scalar_offsets_of, sizes_of,
)
from hal.core.executable cimport MOST_BINDINGS, MOST_CONSTANT_BYTES, Entry
from hal.core.routine cimport GRAIN
from hal.core.run cimport BAD_INDEX, FAILED, OUT_OF_MEMORY, Pass, Run, fail_command
from hal.host.memory cimport Block, acquire_block, release_block
from hal.native.kernel cimport INDEX_STATUS, MESSAGE_SIZE, Call, Grid, explain_status
from hal.native.sync cimport load_relaxed, store_relaxed
from hal.runtime.pool cimport Meter, measured_for
from hal.runtime.strided cimport copy_strided
from hal.runtime.tuning cimport (
    BYTES_PER_NANOSECOND, CHEAP_ITEM_NANOSECONDS, TINY_NANOSECONDS, UNTIMED_RUNS, share_cost,
)


cdef enum:
    TEMPORARY_ALIGNMENT = 64


# One execution of a dispatch.
cdef struct Launch:
    Run* run
    const Pass* current
    const Command* command
    Dispatch* dispatch
    Call call  # all but the box and the message, which are each thread's own
    int64_t items
    int64_t grain  # items in a unit of work
    int64_t groups[3]  # workgroups along each axis, if it has them


cdef int execute_dispatch(Run* run, const Pass* current, const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef Dispatch* dispatch = dispatch_of(operation)
    cdef void* bindings[MOST_BINDINGS]
    cdef Launch launch
    cdef int index
    for index in range(dispatch.binding_count):
        bindings[index] = <void*>resolve(regions_of(operation)[index].address, current.slots)
    launch.run = run
    launch.current = current
    launch.command = command
    launch.dispatch = dispatch
    launch.items = dispatch.items
    launch.call.bindings = bindings
    launch.call.steps = NULL
    launch.call.sizes = sizes_of(dispatch)
    launch.call.constants = constants_of(dispatch)
    launch.call.state = dispatch.entry.native
    launch.call.grid = &dispatch.grid
    launch.call.geometry = geometry_of(dispatch)
    if dispatch.plain:
        return run_grid(&launch)
    return settle_and_run(&launch)


cdef inline int call_kernel(const Launch* launch, Call* call) noexcept nogil:
    cdef char message[MESSAGE_SIZE]
    message[0] = 0
    call.message = message
    cdef int status = launch.dispatch.entry.function(call)
    return report_failure(launch, status, message) if status else 0


cdef int report_failure(const Launch* launch, int status, char* message) noexcept nogil:
    return fail_command(launch.run, launch.current, launch.command,
                        BAD_INDEX if status == INDEX_STATUS else FAILED,
                        explain_status(message, status))


cdef inline int run_grid(Launch* launch) noexcept nogil:
    cdef const Grid* grid = launch.call.grid
    cdef int64_t credit = load_relaxed(&launch.dispatch.credit)
    cdef int axis
    if credit == 0:
        return share_grid(launch)
    store_relaxed(&launch.dispatch.credit, credit - 1)  # a lost update only delays the next timing
    for axis in range(3):
        launch.call.begin[axis] = grid.offset[axis]
        launch.call.end[axis] = grid.offset[axis] + grid.size[axis]
    return call_kernel(launch, &launch.call)


cdef int share_grid(Launch* launch) noexcept nogil:
    """The kernel's meter is of one item, so each launch scales it to its own unit."""
    cdef Dispatch* dispatch = launch.dispatch
    cdef Entry* entry = dispatch.entry
    cdef const Grid* grid = launch.call.grid
    cdef int64_t units = 1, known = load_relaxed(&entry.meter.picoseconds), scaled
    cdef bint grouped = grid.workgroup[0] != 0
    cdef int axis, status
    cdef Meter meter
    if launch.items == 0:
        return 0
    launch.grain = 1
    if grouped:
        for axis in range(3):
            launch.groups[axis] = (grid.size[axis] - 1) // grid.workgroup[axis] + 1
            launch.grain *= min(grid.workgroup[axis], grid.size[axis])
            units *= launch.groups[axis]
    else:
        if launch.items >= 4 * GRAIN and (entry.bounded
                                          or 0 < known < 1000 * CHEAP_ITEM_NANOSECONDS):
            launch.grain = GRAIN
            units = (launch.items - 1) // GRAIN + 1
        else:
            units = launch.items
    scaled = <int64_t>min(<double>known * launch.grain, 1e18)
    store_relaxed(&meter.picoseconds, scaled)
    status = measured_for(&launch.run.context, run_workgroups if grouped else run_items, launch,
                          units, &meter, entry.bounded and not grouped)
    if load_relaxed(&meter.picoseconds) != scaled:
        known = (load_relaxed(&meter.picoseconds) + launch.grain - 1) // launch.grain
        store_relaxed(&entry.meter.picoseconds, known)
    # What is read late can change the cost on any run.
    if not (status or grouped or dispatch.indirect or dispatch.scalar_count and not entry.bounded):
        if 0 < <double>known * launch.items < 1000.0 * min(<int64_t>TINY_NANOSECONDS,
                                                           share_cost() // BYTES_PER_NANOSECOND):
            store_relaxed(&dispatch.credit, UNTIMED_RUNS)
    return status


cdef int run_items(void* argument, int64_t begin, int64_t end) noexcept nogil:
    """Cover a range of items, counted with the last axis fastest, with at most five boxes."""
    cdef const Launch* launch = <Launch*>argument
    cdef const Grid* grid = launch.call.grid
    cdef Call call = launch.call
    cdef int64_t at = begin * launch.grain, stop = min(end * launch.grain, launch.items)
    cdef int64_t row = grid.size[2], plane = grid.size[1] * row
    cdef int64_t first[3]
    cdef int64_t extent[3]
    cdef int axis
    while at < stop:
        if plane == 1:
            first[0], first[1], first[2] = at, 0, 0
        else:
            first[0], first[1], first[2] = at // plane, at % plane // row, at % row
        extent[0], extent[1], extent[2] = 1, grid.size[1], row
        if plane == 1:
            extent[0] = stop - at
        elif first[2] or stop - at < row:
            extent[1], extent[2] = 1, min(row - first[2], stop - at)
        elif first[1] or stop - at < plane:
            extent[1] = min(grid.size[1] - first[1], (stop - at) // row)
        else:
            extent[0] = (stop - at) // plane
        for axis in range(3):
            call.begin[axis] = grid.offset[axis] + first[axis]
            call.end[axis] = call.begin[axis] + extent[axis]
        if call_kernel(launch, &call):
            return 1
        at += extent[0] * extent[1] * extent[2]
    return 0


cdef int run_workgroups(void* argument, int64_t begin, int64_t end) noexcept nogil:
    """Make one call for each workgroup; those at the far edges are cut to the grid."""
    cdef const Launch* launch = <Launch*>argument
    cdef const Grid* grid = launch.call.grid
    cdef Call call = launch.call
    cdef int64_t group, rest, first
    cdef int axis
    for group in range(begin, end):
        rest = group
        for axis in range(2, -1, -1):
            first = rest % launch.groups[axis] * grid.workgroup[axis]
            rest //= launch.groups[axis]
            call.begin[axis] = grid.offset[axis] + first
            call.end[axis] = grid.offset[axis] + min(first + grid.workgroup[axis], grid.size[axis])
        if call_kernel(launch, &call):
            return 1
    return 0


cdef int fail(const Launch* launch, const char* message) noexcept nogil:
    return fail_command(launch.run, launch.current, launch.command, FAILED, message)


cdef int fail_for_memory(const Launch* launch) noexcept nogil:
    return fail_command(launch.run, launch.current, launch.command, OUT_OF_MEMORY,
                        "no memory for a temporary copy of a binding")


cdef int settle_and_run(Launch* launch) noexcept nogil:
    """Read what was left until now, and see which bindings the kernel cannot use in place."""
    cdef const Operation* operation = <Operation*>launch.command.detail
    cdef const Dispatch* dispatch = launch.dispatch
    cdef const Region* late = regions_of(operation) + dispatch.binding_count
    cdef long double constants[MOST_CONSTANT_BYTES >> 3]  # a type that aligns any other
    cdef uint32_t table[3]
    cdef Grid grid
    cdef int index
    if dispatch.scalar_count:
        memcpy(constants, launch.call.constants, dispatch.constants_size)
        launch.call.constants = constants
        for index in range(dispatch.scalar_count):
            memcpy(<char*>constants + scalar_offsets_of(dispatch)[index],
                   <void*>resolve(late[index].address, launch.current.slots), late[index].itemsize)
    if dispatch.indirect:
        memcpy(table, <void*>resolve(late[dispatch.scalar_count].address, launch.current.slots),
               sizeof(table))
        grid = dispatch.grid
        for index in range(3):
            grid.size[index] = table[index]
        launch.call.grid = &grid
        if not count_items(&grid, &launch.items):
            return fail(launch, "the grid that was read passes 2**62 items")
    cdef uint64_t staged = choose_temporaries(launch)
    return run_on_temporaries(launch, staged) if staged and launch.items else run_grid(launch)


cdef uint64_t choose_temporaries(const Launch* launch) noexcept nogil:
    """Return a bit for each binding that needs one."""
    cdef const Dispatch* dispatch = launch.dispatch
    cdef const Region* regions = regions_of(<Operation*>launch.command.detail)
    cdef const uint64_t* addresses = <uint64_t*>launch.call.bindings
    cdef uint64_t staged = 0
    cdef int one, other
    for one in range(dispatch.binding_count):
        if launch.call.sizes[one] and (needs_of(dispatch)[one].gather
                                       or addresses[one] & (needs_of(dispatch)[one].alignment - 1)):
            staged |= <uint64_t>1 << one
    for one in range(dispatch.binding_count):
        # An output that is staged is written only after the kernel ends.
        if regions[one].access & WRITE and not staged >> one & 1:
            for other in range(dispatch.binding_count):
                if not regions[other].access & WRITE and ranges_meet(
                        regions + one, addresses[one], regions + other, addresses[other]):
                    staged |= <uint64_t>1 << other
    return staged


cdef int run_on_temporaries(Launch* launch, uint64_t staged) noexcept nogil:
    """Outputs are copied in as well as out, since a kernel need not write every item."""
    cdef const Dispatch* dispatch = launch.dispatch
    cdef const Region* regions = regions_of(<Operation*>launch.command.detail)
    cdef Block blocks[MOST_BINDINGS]
    cdef uint64_t acquired = 0
    cdef int index, status = 0
    cdef int64_t* geometry = <int64_t*>malloc(8 * dispatch.geometry_count)
    if geometry == NULL:
        return fail_for_memory(launch)
    memcpy(geometry, launch.call.geometry, 8 * dispatch.geometry_count)
    launch.call.geometry = geometry
    for index in range(dispatch.binding_count):
        if status or not staged >> index & 1:
            continue
        if not acquire_block(blocks + index, launch.call.sizes[index],
                             max(needs_of(dispatch)[index].alignment, <int>TEMPORARY_ALIGNMENT)):
            status = fail_for_memory(launch)
            break
        acquired |= <uint64_t>1 << index
        (<void**>launch.call.bindings)[index] = blocks[index].data
        make_contiguous(geometry + geometry[index], regions[index].itemsize)
        status = exchange(launch, index, False)
    status = status or run_grid(launch)
    for index in range(dispatch.binding_count):
        if acquired >> index & 1:
            if regions[index].access & WRITE:
                status = status or exchange(launch, index, True)
            release_block(blocks + index)
    free(geometry)
    return status


cdef void make_contiguous(int64_t* form, int64_t stride) noexcept nogil:
    cdef int64_t axis, ndim = form[0]
    for axis in range(ndim - 1, -1, -1):
        form[1 + ndim + axis] = stride
        stride *= form[1 + axis]


cdef int exchange(const Launch* launch, int binding, bint outward) noexcept nogil:
    """Copy a binding into its temporary, or back out."""
    cdef const Region* region = regions_of(<Operation*>launch.command.detail) + binding
    cdef const int64_t* form = geometry_of(launch.dispatch) + geometry_of(launch.dispatch)[binding]
    cdef const int64_t* strides = form + 1 + form[0]
    cdef char* original = <char*>resolve(region.address, launch.current.slots)
    cdef char* temporary = <char*>launch.call.bindings[binding]
    if outward:
        return copy_strided(&launch.run.context, original, strides, temporary, NULL, form[0],
                            form + 1, region.itemsize)
    return copy_strided(&launch.run.context, temporary, NULL, original, strides, form[0], form + 1,
                        region.itemsize)
