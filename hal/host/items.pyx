"""Runs an elementwise command over a range of its items, counted in the order of its dimensions."""
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf

from hal.core.apply cimport Application, application_of, conversions_of
from hal.core.command cimport (
    COPY,
    FILL,
    MOST_DIMENSIONS,
    STRIDED,
    Command,
    Operation,
    Region,
    regions_of,
    resolve,
    resolve_region,
    shape_of,
    strides_of,
)
from hal.core.conversion cimport Conversion
from hal.core.float_errors cimport FloatCheck
from hal.core.routine cimport GRAIN, MOST_OPERANDS, Routine
from hal.core.run cimport (
    BAD_INDEX, fail_command, fail_with_raised, FAILED, OUT_OF_MEMORY, Pass, Run,
)
from hal.core.thread_settings cimport enter_settings, has_settings, restore_settings, SavedSettings
from hal.native.fenv cimport ANY_FLAG, take_flags
from hal.native.kernel cimport explain_status, INDEX_STATUS, MESSAGE_SIZE
from hal.native.vector cimport LINE
from hal.runtime.casts cimport NOT_A_NUMBER, cast_numbers, swap_bytes
from hal.runtime.context cimport is_interrupted
from hal.runtime.grid cimport Grid, move_grid
from hal.runtime.interpreter cimport is_python_closed, lasting_thread_state, take_raised
from hal.runtime.machine cimport NEAR, STREAMED
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.strided cimport copy_strided
from hal.runtime.transfer cimport copy_part, fill_bytes, move_bytes
from hal.runtime.tuning cimport CHAIN_TILE_BYTES, FEW_ITEMS, SHORT_ROW


# Items that are consecutive and also form a box: `shape` over the last `ndim` dimensions.
cdef struct Box:
    int ndim
    int64_t items
    int64_t* shape  # the end of `extents`
    int64_t extents[MOST_DIMENSIONS]  # by the operation's axes


# A place among an operation's items.
cdef struct Cursor:
    int ndim
    const int64_t* shape
    int64_t index[MOST_DIMENSIONS]


cdef void open_hand(Hand* hand, Run* run, const Pass* current) noexcept nogil:
    hand.run = run
    hand.current = current
    hand.slots = current.slots
    hand.thread_state = NULL
    hand.clear_flags = 0
    open_call(&hand.call, hand.bindings, hand.message)


cdef inline char* locate(const Hand* hand, uint64_t address, int64_t offset) noexcept nogil:
    """Return the first item of a range, which lies `offset` bytes into a whole operand."""
    if address & IN_TILE:
        return hand.scratch + (address & ~IN_TILE)
    return <char*>address + offset


cdef inline char* locate_origin(const Hand* hand, const Operation* operation, int region,
                                int64_t begin) noexcept nogil:
    """Return where item 0 would lie, for a range that starts at item `begin`."""
    cdef int64_t offset = begin * regions_of(operation)[region].itemsize
    return locate(hand, resolve_region(operation, region, hand.slots), offset) - offset


cdef inline void seek(Cursor* cursor, const Operation* operation, int64_t item) noexcept nogil:
    cdef int axis
    cursor.ndim = operation.ndim
    cursor.shape = shape_of(operation)
    for axis in reversed(range(cursor.ndim)):
        cursor.index[axis] = item % cursor.shape[axis]
        item //= cursor.shape[axis]


cdef inline int64_t offset_at(const Cursor* cursor, const int64_t* strides) noexcept nogil:
    cdef int64_t offset = 0
    cdef int axis
    for axis in range(cursor.ndim):
        offset += cursor.index[axis] * strides[axis]
    return offset


cdef inline void find_box(const Cursor* cursor, int64_t most, int most_dimensions,
                          Box* box) noexcept nogil:
    """Find the largest box of at most `most` items that starts at the cursor."""
    cdef int outer = cursor.ndim - 1
    cdef int64_t inner_items = 1
    while (cursor.ndim - outer < most_dimensions and outer > 0 and cursor.index[outer] == 0
           and inner_items * cursor.shape[outer] <= most):
        box.extents[outer] = cursor.shape[outer]
        inner_items *= cursor.shape[outer]
        outer -= 1
    box.ndim, box.shape = cursor.ndim - outer, &box.extents[outer]
    box.shape[0] = min(cursor.shape[outer] - cursor.index[outer],
                       most if inner_items == 1 else most // inner_items)
    box.items = box.shape[0] * inner_items


cdef inline void pass_box(Cursor* cursor, const Box* box) noexcept nogil:
    cdef int axis = cursor.ndim - box.ndim
    cursor.index[axis] += box.shape[0]
    while axis > 0 and cursor.index[axis] == cursor.shape[axis]:
        cursor.index[axis] = 0
        axis -= 1
        cursor.index[axis] += 1


cdef inline bint steps_evenly(const Box* box, const int64_t* strides) noexcept nogil:
    cdef int axis
    for axis in range(1, box.ndim):
        if strides[axis - 1] != strides[axis] * box.shape[axis] and box.shape[axis - 1] > 1:
            return False
    return True


cdef inline int64_t whole_lines(int64_t size) noexcept nogil:
    """Leaves a gap, since some of NumPy's loops take touching operands to overlap."""
    return (size + LINE) & -LINE


cdef inline bint is_plain(const char* start, int64_t itemsize, int64_t step) noexcept nogil:
    """Whether a cast can work on these items where they are."""
    return step == itemsize and <uintptr_t>start & ((itemsize & -itemsize) - 1) & 15 == 0


# How one operand of a box reaches its loop.
cdef struct Route:
    char* start
    const int64_t* strides  # of the box's dimensions
    char* packed  # the operand's own items, side by side: `start` itself or a buffer; else NULL
    char* given  # where the loop finds them
    bint is_buffered  # even if the loop could step through them where they are
    bint is_single  # one item stands for all


cdef inline bint needs_dense_outputs(const Operation* operation) noexcept nogil:
    cdef const Routine* routine = application_of(operation).routine
    return routine.needs_dense_outputs or (
        routine.misread_stride
        and strides_of(operation, 0)[operation.ndim - 1] == routine.misread_stride)


cdef inline bint gains_by_packing(const Operation* operation,
                                  const Routine* routine) noexcept nogil:
    """Whether vector code would repay the packing of all the operands whose rows are strided."""
    cdef int index, budget = routine.packing_budget
    cdef int64_t step, itemsize
    if budget == 0 or operation.ndim == 1:
        return False
    for index in range(operation.region_count):
        step = strides_of(operation, index)[operation.ndim - 1]
        itemsize = regions_of(operation)[index].itemsize
        if step != 0 and step != itemsize:
            budget -= 1 if step == -itemsize else 2
    return budget >= 0


cdef inline bint is_better_buffered(const Operation* operation, const Routine* routine, int index,
                                    bint packs_strided_rows) noexcept nogil:
    """Whether the loop would get an operand wrong in place, or be slow on it.

    It is asked at each run, since a slot's binding may change the strides.
    """
    cdef const Region* region = regions_of(operation) + index
    cdef int64_t step = strides_of(operation, index)[operation.ndim - 1]
    cdef bint has_rows = operation.ndim > 1
    if has_rows and routine.buffers_all_rows:
        return True
    if step == region.itemsize:
        return False
    if step == 0 and index < routine.input_count:
        return (has_rows and routine.buffers_repeated_rows
                and region.high - region.low > region.itemsize)
    return packs_strided_rows or index >= routine.input_count and needs_dense_outputs(operation)


cdef inline int move_packed(Hand* hand, const Box* box, const Route* route, int64_t itemsize,
                            int packed_side) noexcept nogil:
    """Copy a box of an operand to or from its buffer."""
    cdef char* dst = route.packed if packed_side == DST_SIDE else route.start
    cdef const char* src = route.start if packed_side == DST_SIDE else route.packed
    cdef const int64_t* strides[2]
    cdef Grid grid
    cdef int own_side = DST_SIDE + SRC_SIDE - packed_side
    if box.ndim != 2 or box.items >= FEW_ITEMS or box.shape[1] == 1:
        strides[own_side], strides[packed_side] = route.strides, NULL
        return copy_strided(&hand.run.context, dst, strides[DST_SIDE], src, strides[SRC_SIDE],
                            box.ndim, box.shape, itemsize)
    # Planning would take longer than the copy.
    grid.itemsize, grid.reach = itemsize, NEAR
    grid.row_strides[own_side], grid.column_strides[own_side] = route.strides[0], route.strides[1]
    grid.row_strides[packed_side] = box.shape[1] * itemsize
    grid.column_strides[packed_side] = itemsize
    if route.strides[1] == itemsize:  # a row is one item
        grid.itemsize, grid.column_strides = box.shape[1] * itemsize, grid.row_strides
        move_grid(&grid, dst, src, 1, box.shape[0], NULL)
    else:
        move_grid(&grid, dst, src, box.shape[0], box.shape[1], NULL)
    return 0


cdef int stage_box(Hand* hand, const Operation* operation, const Box* box, Route* routes,
                   char* buffer, int64_t* steps) noexcept nogil:
    """Run the loop once over a box, passing through `buffer` whatever it cannot take in place."""
    cdef const Application* application = application_of(operation)
    cdef const Routine* routine = application.routine
    cdef const FloatCheck* check = &application.float_check
    cdef Conversion conversion = Conversion(0, NOT_A_NUMBER, NOT_A_NUMBER)
    cdef Route* route
    cdef const char* source
    cdef int64_t itemsize, count
    cdef int index, status
    cdef bint even
    for index in range(operation.region_count):
        route = routes + index
        itemsize = regions_of(operation)[index].itemsize
        if application.converts:
            conversion = conversions_of(application)[index]
        even = steps_evenly(box, route.strides)
        steps[index] = route.strides[box.ndim - 1]
        route.given = route.start
        route.packed = NULL
        if even and not (route.is_buffered or conversion.swap or conversion.cast
                         or routine.alignment_masks[index]
                         & (<uintptr_t>route.start | steps[index])):
            continue
        route.is_single = (even and steps[index] == 0 and index < routine.input_count
                           and not route.is_buffered)
        count = 1 if route.is_single else box.items
        route.packed = route.start
        if not (even and conversion.cast and not conversion.swap
                and is_plain(route.start, itemsize, steps[index])):
            route.packed = route.given = buffer
            buffer += whole_lines(count * itemsize)
        if conversion.cast:
            route.given = buffer
            buffer += whole_lines(count * routine.itemsizes[index])
        steps[index] = 0 if route.is_single else routine.itemsizes[index]
        # An unknown loop may read an output, or leave some of it as it was.
        if index >= routine.input_count and (conversion.cast or not routine.buffers_all_rows):
            continue
        source = route.start
        if not route.is_single and not (even and route.strides[box.ndim - 1] == itemsize):
            if move_packed(hand, box, route, itemsize, DST_SIDE):
                return 1
            source = route.packed
        if conversion.swap:
            swap_bytes(route.packed, source, count * itemsize, conversion.swap)
        elif route.packed != source:
            move_bytes(route.packed, source, count * itemsize)
        if conversion.cast:
            cast_numbers(route.given, conversion.loop_type, route.packed, conversion.cast, count)

    for index in range(operation.region_count):
        hand.bindings[index] = routes[index].given
    hand.call.end[0] = box.items
    if check.watched and not check.covers_loop:
        hand.flags |= take_flags(check.watched)
        status = routine.function(&hand.call)
        take_flags(check.watched)
    else:
        status = routine.function(&hand.call)
    for index in range(routine.input_count, 0 if status else operation.region_count):
        route = routes + index
        if route.packed == NULL:
            continue
        itemsize = regions_of(operation)[index].itemsize
        if application.converts:
            conversion = conversions_of(application)[index]
        if conversion.cast:
            cast_numbers(route.packed, conversion.cast, route.given, conversion.loop_type,
                         box.items)
            # Now, since the loop's next call may clear them or, in SciPy, take them for its own.
            hand.flags |= take_flags(ANY_FLAG) & check.watched
        if conversion.swap:
            swap_bytes(route.packed, route.packed, box.items * itemsize, conversion.swap)
        if route.packed != route.start and move_packed(hand, box, route, itemsize, SRC_SIDE):
            return 1
    return status


cdef int apply_in_rows(Hand* hand, const Operation* operation, char** origins, Cursor* cursor,
                       int64_t count, int64_t* steps) noexcept nogil:
    cdef const Routine* routine = application_of(operation).routine
    cdef int index, status, last = operation.ndim - 1
    cdef int64_t row
    cdef char* starts[MOST_OPERANDS]
    cdef int64_t pitches[MOST_OPERANDS]
    cdef Box box
    for index in range(operation.region_count):
        steps[index] = strides_of(operation, index)[last]
        pitches[index] = strides_of(operation, index)[max(last - 1, 0)]
    while count:
        find_box(cursor, count, 2, &box)
        for index in range(operation.region_count):
            starts[index] = origins[index] + offset_at(cursor, strides_of(operation, index))
        for row in range(box.shape[0] if box.ndim == 2 else 1):
            for index in range(operation.region_count):
                hand.bindings[index] = starts[index] + row * pitches[index]
            hand.call.end[0] = box.shape[box.ndim - 1]
            status = routine.function(&hand.call)
            if status:
                return status
        pass_box(cursor, &box)
        count -= box.items
    return 0


cdef int apply_in_boxes(Hand* hand, const Operation* operation, int64_t begin,
                        int64_t count) noexcept nogil:
    """The general case: several dimensions, casts, swapped bytes or unaligned items."""
    cdef const Application* application = application_of(operation)
    cdef const Routine* routine = application.routine
    cdef char space[CHAIN_TILE_BYTES + (2 * MOST_OPERANDS + 1) * LINE]
    cdef char* origins[MOST_OPERANDS]
    cdef int64_t* steps = hand.steps
    cdef Route routes[MOST_OPERANDS]
    cdef Cursor cursor
    cdef Box box
    cdef uintptr_t bits
    cdef int64_t per_item = 1, uneven = 0  # bytes an item, of all operands and of those to pack
    cdef int64_t converted = 0  # and of those that need a buffer even for one item
    cdef int64_t size
    cdef const int64_t* strides
    cdef const Conversion* conversion
    cdef int index, axis, status = 0
    cdef bint needs_buffer, needs_buffers = False
    cdef bint packs_strided_rows = gains_by_packing(operation, routine)
    for index in range(operation.region_count):
        origins[index] = locate_origin(hand, operation, index, begin)
        strides = strides_of(operation, index)
        bits = <uintptr_t>origins[index]
        for axis in range(operation.ndim):
            bits |= strides[axis]
        axis = operation.ndim - 1
        if axis and strides[axis - 1] != strides[axis] * shape_of(operation)[axis]:
            uneven += regions_of(operation)[index].itemsize
        routes[index].is_buffered = is_better_buffered(operation, routine, index,
                                                       packs_strided_rows)
        needs_buffer = routes[index].is_buffered or bits & routine.alignment_masks[index] != 0
        size = regions_of(operation)[index].itemsize
        if application.converts:
            conversion = conversions_of(application) + index
            needs_buffer |= conversion.swap != 0 or conversion.cast != NOT_A_NUMBER
            size += routine.itemsizes[index] if conversion.cast else 0
        needs_buffers |= needs_buffer
        per_item += size
        converted += size if needs_buffer else 0
    cdef int64_t capacity = max(CHAIN_TILE_BYTES // per_item,
                                <int64_t>(converted <= CHAIN_TILE_BYTES))
    cdef int64_t row = shape_of(operation)[operation.ndim - 1]
    cdef bint has_short_rows = 2 * row <= capacity and (needs_buffers or row * uneven <= SHORT_ROW)
    hand.call.steps = steps
    seek(&cursor, operation, begin)
    if not needs_buffers and not has_short_rows:
        return apply_in_rows(hand, operation, origins, &cursor, count, steps)
    if capacity == 0:
        snprintf(hand.message, MESSAGE_SIZE, "its items are too large to align or convert")
        return 1
    if capacity > GRAIN:
        capacity -= capacity % GRAIN
    while count and not status:
        find_box(&cursor, min(count, capacity), MOST_DIMENSIONS if has_short_rows else 1, &box)
        for index in range(operation.region_count):
            routes[index].start = origins[index] + offset_at(&cursor, strides_of(operation, index))
            routes[index].strides = strides_of(operation, index) + operation.ndim - box.ndim
        status = stage_box(hand, operation, &box, routes, first_line(space), steps)
        pass_box(&cursor, &box)
        count -= box.items
    return status


cdef int report_status(Hand* hand, const Command* command, int status) noexcept nogil:
    if is_interrupted(&hand.run.context):
        return 1
    return fail_command(hand.run, hand.current, command,
                        BAD_INDEX if status == INDEX_STATUS else FAILED,
                        explain_status(hand.message, status))


cdef int apply_with_settings(Hand* hand, const Command* command, const Operation* operation,
                             int64_t begin, int64_t count, char* outbox) noexcept nogil:
    """For a thread that runs a recording under another errstate than it was recorded under."""
    cdef SavedSettings saved
    cdef int status = enter_settings(hand.run, hand.current, command,
                                     application_of(operation).settings, &saved)
    if not status:
        status = apply_to_items(hand, command, operation, begin, count, outbox)
    restore_settings(&saved)
    return status


cdef int apply_to_items(Hand* hand, const Command* command, const Operation* operation,
                        int64_t begin, int64_t count, char* outbox) noexcept nogil:
    cdef const Application* application = application_of(operation)
    cdef const Routine* routine = application.routine
    cdef const int64_t* steps = strides_of(operation, 0)  # of every region, given one dimension
    cdef uintptr_t irregular = operation.ndim > 1 or application.converts
    cdef int watched = application.float_check.watched
    cdef int index, status, last = operation.region_count - 1
    cdef char* start = NULL
    if not routine.bounded and routine.is_ufunc:
        if routine.reads_special_errstate and not has_settings(application.settings):
            return apply_with_settings(hand, command, operation, begin, count, outbox)
        take_flags(ANY_FLAG)  # SciPy would report those that earlier work left as its own
    elif watched & ~hand.clear_flags:
        take_flags(watched)
    hand.clear_flags, hand.flags = watched, 0
    if routine.is_ufunc and hand.thread_state == NULL:
        hand.thread_state = lasting_thread_state()
        if hand.thread_state == NULL and not is_python_closed():
            return fail_command(hand.run, hand.current, command, OUT_OF_MEMORY,
                                "no memory for a thread's Python state")
    hand.call.state = routine.state
    for index in range(0 if irregular else operation.region_count):
        start = locate(hand, resolve_region(operation, index, hand.slots), begin * steps[index])
        irregular |= (<uintptr_t>start | steps[index]) & routine.alignment_masks[index]
        hand.bindings[index] = start
    if not irregular and (routine.needs_dense_outputs or routine.misread_stride):
        for index in range(routine.input_count, operation.region_count):
            irregular |= is_better_buffered(operation, routine, index, False)
    if irregular:
        status = apply_in_boxes(hand, operation, begin, count)
    else:
        hand.call.end[0] = count
        hand.call.steps = steps
        if outbox != NULL:
            hand.bindings[last] = outbox
        status = routine.function(&hand.call)
        if outbox != NULL:
            copy_part(start, outbox, count * steps[last], STREAMED)
    cdef PyObject* raised = take_raised(hand.thread_state) if routine.is_ufunc else NULL
    if raised != NULL:
        return fail_with_raised(hand.run, hand.current, command, raised)
    if status:
        return report_status(hand, command, status)
    # Asked after every command, because many of NumPy's loops clear the flags.
    if watched:
        hand.flags |= take_flags(watched)
    return 0


cdef int copy_items(Hand* hand, const Operation* operation, int64_t begin,
                    int64_t count) noexcept nogil:
    cdef char* dst = locate_origin(hand, operation, 0, begin)
    cdef char* src = locate_origin(hand, operation, 1, begin)
    cdef const int64_t* dst_strides = strides_of(operation, 0)
    cdef const int64_t* src_strides = strides_of(operation, 1)
    cdef Cursor cursor
    cdef Box box
    # In a chain they start alike only if they are the same items.
    if resolve_region(operation, 0, hand.slots) == resolve_region(operation, 1, hand.slots):
        return 0
    seek(&cursor, operation, begin)
    while count:
        find_box(&cursor, count, MOST_DIMENSIONS, &box)
        if copy_strided(
                &hand.run.context,
                dst + offset_at(&cursor, dst_strides), dst_strides + cursor.ndim - box.ndim,
                src + offset_at(&cursor, src_strides), src_strides + cursor.ndim - box.ndim,
                box.ndim, box.shape, regions_of(operation).itemsize):
            return 1
        pass_box(&cursor, &box)
        count -= box.items
    return 0


cdef int transfer_items(Hand* hand, const Command* command, int64_t items, int64_t begin,
                        int64_t count) noexcept nogil:
    if command.kind == STRIDED:
        return copy_items(hand, <Operation*>command.detail, begin, count)
    cdef int64_t itemsize = command.length // items
    cdef char* dst = locate(hand, resolve(command.dst, hand.slots), begin * itemsize)
    if command.kind == FILL:
        fill_bytes(dst, count * itemsize, <char*>command.detail, command.detail_size)
    elif command.kind == COPY:
        move_bytes(dst, locate(hand, resolve(command.src, hand.slots), begin * itemsize),
                   count * itemsize)
    else:
        move_bytes(dst, <char*>command.detail + begin * itemsize, count * itemsize)
    return 0
