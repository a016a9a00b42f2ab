"""Runs a command on packed copies, where it cannot work on a strided binding in place."""
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from hal.core.bits cimport READ, WRITE
from hal.core.blocks cimport draft_copy_blocks
from hal.core.command cimport (
    Access, APPLY, cover_dimensions, FILL, IN_SLOT, list_accesses, MOST_REGIONS, Operation, Region,
    regions_of, shape_of, slot_address, slot_index, STRIDED, strides_of,
)
from hal.core.draft cimport close_draft, copy_command, Draft, open_draft, reserve_operation
from hal.core.memory cimport BufferView, new_view, Slot
from hal.core.slot_layout cimport layout_at, SlotLayout

import numpy as np

cnp.import_array()

cdef enum:
    # A view with fewer than one in this many of the bytes that it spans is copied item by item, at
    # the price of an index for each. Otherwise the rows that it spans are.
    SPARSENESS = 16


cdef inline uint64_t address_of(BufferView temporary) noexcept:
    return slot_address((<Slot>temporary.source).index)


cdef int add_staged(Program program, dict layouts, const Command* command) except -1:
    cdef Draft draft
    open_draft(&draft)
    try:
        copy_command(&draft, command)
        scatters = stage_sparse_views(program, layouts, &draft.command)
        row_scatters = stage_rows(program, layouts, &draft.command)
        program.append(&draft.command)
    finally:
        close_draft(&draft)
    for binding, temporary, index in scatters:
        add_indexed_copy(program, binding, temporary, index, None)
    for layout, first, rows, address in row_scatters:
        add_row_copy(program, layout, first, rows, address, True)
    return 0


cdef list stage_sparse_views(Program program, dict layouts, Command* command):
    """Gather each one that is read, and return (binding, temporary, index) for one that is written.

    Only a command's sole output is taken, since the check of outputs cannot see through an index.
    """
    cdef Operation* operation = <Operation*>command.detail
    cdef Region* region
    cdef int operand, axis, outputs = 0
    cdef list scatters = []
    if command.kind != STRIDED and command.kind != APPLY:
        return scatters
    for operand in range(operation.region_count):
        outputs += regions_of(operation)[operand].access & WRITE != 0
    shape = tuple([shape_of(operation)[axis] for axis in range(operation.ndim)])
    for operand in range(operation.region_count):
        region = regions_of(operation) + operand
        layout = layout_at(layouts, region.address)
        if (layout is None or region.access & WRITE and outputs > 1 or not layout.origin & IN_SLOT
                or SPARSENESS * np.prod(shape) * region.itemsize > region.high - region.low):
            continue
        offsets = find_offsets(layout, operation, operand)
        first = <object>int(offsets.min())
        index, misfits = np.divmod(offsets - first, region.itemsize)
        if misfits.any() or region.itemsize != (
                <Slot>program.slots[slot_index(region.address)]).dtype.itemsize:
            continue
        dtype = np.dtype(f"V{region.itemsize}")
        binding = new_view(program.slots[slot_index(region.address)], layout.origin + first, dtype,
                           (int(index.max()) + 1,))
        temporary = program.add_slot(None, index.shape, dtype)
        if region.access & WRITE:
            scatters.append((binding, temporary, index))
        else:
            add_indexed_copy(program, temporary, binding, None, index)
        region.address, region.low, region.high = address_of(temporary), 0, region.itemsize
        for axis in reversed(range(operation.ndim)):
            strides_of(operation, operand)[axis] = region.high
            region.high *= shape_of(operation)[axis]
    return scatters


cdef object find_offsets(SlotLayout layout, const Operation* operation, int operand):
    """Return how far each item of an operand lies from the layout's origin, in C order."""
    cdef uint64_t address = regions_of(operation)[operand].address
    cdef int axis
    recorded = np.array([address - slot_address(slot_index(address))], np.int64)
    for axis in range(operation.ndim):
        steps = np.arange(shape_of(operation)[axis]) * strides_of(operation, operand)[axis]
        recorded = np.add.outer(recorded, steps).ravel()
    return sum([recorded // layout.packed[axis] % layout.extents[axis] * layout.strides[axis]
                for axis in range(layout.ndim)])


cdef int add_indexed_copy(Program program, dst, src, dst_index, src_index) except -1:
    cdef Draft draft
    open_draft(&draft)
    try:
        draft_copy_blocks(&draft, dst, src, dst_index, src_index, None, 0, None)
        program.keep_alive(src_index if dst_index is None else dst_index)
        return program.append(&draft.command)
    finally:
        close_draft(&draft)


cdef list stage_rows(Program program, dict layouts, Command* command):
    """Gather the outermost rows that it touches in each binding, and return those it writes."""
    cdef Access accesses[MOST_REGIONS]
    cdef Operation* operation = <Operation*>command.detail
    cdef Region* region
    cdef SlotLayout layout
    cdef dict touched = {}  # (start, end, writes) by slot index
    cdef dict shifts = {}
    cdef list scatters = []
    cdef int index
    for index in range(list_accesses(command, accesses)):
        if layout_at(layouts, accesses[index].start) is not None:
            slot = slot_index(accesses[index].start)
            start, end, writes = touched.get(slot, (accesses[index].start, 0, False))
            touched[slot] = (min(start, accesses[index].start), max(end, accesses[index].end),
                             writes or accesses[index].writes)
    for slot, (start, end, writes) in touched.items():
        layout = layouts[slot]
        first = (start - slot_address(slot)) // layout.packed[0]
        rows = (end - slot_address(slot) - 1) // layout.packed[0] + 1 - first
        address = <object>address_of(program.add_slot(None, (rows * layout.packed[0],), np.uint8))
        shifts[slot] = address - slot_address(slot) - first * layout.packed[0]
        add_row_copy(program, layout, first, rows, address, False)
        if writes:
            scatters.append((layout, first, rows, address))
    if command.kind <= FILL:
        command.dst, command.src = shifted(command.dst, shifts), shifted(command.src, shifts)
    for index in range(operation.region_count if command.kind >= STRIDED else 0):
        region = regions_of(operation) + index
        if region.low < region.high:
            region.address = shifted(region.address, shifts)
    return scatters


cdef uint64_t shifted(uint64_t address, dict shifts) except? 0:
    return address + shifts.get(slot_index(address), 0) if address & IN_SLOT else address


cdef int add_row_copy(Program program, SlotLayout layout, int64_t first, int64_t rows,
                      uint64_t packed, bint is_outward) except -1:
    """Copy rows of a binding to the packed bytes at an address, or back."""
    cdef int ndim = layout.ndim - 1, side = 0 if is_outward else 1
    cdef int64_t itemsize = layout.extents[ndim] if ndim else rows
    cdef Operation* operation
    cdef Draft draft
    open_draft(&draft)
    try:
        operation = reserve_operation(&draft, STRIDED, "copy", 2, ndim, 0)
        memcpy(shape_of(operation), layout.extents, ndim * sizeof(int64_t))
        memcpy(strides_of(operation, side), layout.strides, ndim * sizeof(int64_t))
        memcpy(strides_of(operation, 1 - side), layout.packed, ndim * sizeof(int64_t))
        if ndim:
            shape_of(operation)[0] = rows
        draft.command.length = rows * layout.packed[0]
        regions_of(operation)[side] = Region(layout.origin + first * layout.strides[0], 0, 0,
                                             itemsize, WRITE if is_outward else READ)
        cover_dimensions(regions_of(operation) + side, ndim, shape_of(operation), layout.strides)
        regions_of(operation)[1 - side] = Region(packed, 0, draft.command.length, itemsize,
                                                 READ if is_outward else WRITE)
        return program.append(&draft.command)
    finally:
        close_draft(&draft)
