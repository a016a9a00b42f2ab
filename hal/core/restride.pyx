"""Rewrites commands that were recorded on packed slots, to work in place on strided bindings."""
cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from hal.core.apply cimport application_of
from hal.core.bits cimport READ, WRITE
from hal.core.blocks cimport BlockParameters, FIRST_INDEX_REGION
from hal.core.command cimport (
    Access, APPLY, BLOCKS, Command, cover_dimensions, DETAIL_ALIGNMENT, DISPATCH, FILL, IN_SLOT,
    list_accesses, MOST_DIMENSIONS, MOST_REGIONS, name_of, Operation, parameters_of, Region,
    regions_of, shape_of, slot_address, slot_index, SLOT_SHIFT, STRIDED, strides_of, UPDATE,
)
from hal.core.dispatch cimport Dispatch, dispatch_of, geometry_of, Need, needs_of
from hal.core.draft cimport close_draft, copy_command, Draft, open_draft, reserve_operation
from hal.core.memory cimport Slot
from hal.core.operand cimport access_to
from hal.core.slot_layout cimport find_split, layout_at, map_view, new_slot_layout, SlotLayout
from hal.core.staging cimport add_staged
from hal.runtime.dimensions cimport face_forward, merge_dimensions, order_dimensions

import numpy as np

cnp.import_array()

cdef enum:
    MOST_RESTRIDED = 16  # kept for each program
    # With fewer, operands in different orders stay in the cache, and staging would not pay.
    LEAST_TRANSPOSED_ITEMS = 1 << 16
    PITCH = MOST_DIMENSIONS + 1


@cython.final
@cython.internal
cdef class Rewriter:
    """Appends the commands of one program to another, one at a time."""

    cdef Program target
    cdef bint for_host
    cdef dict layouts  # a SlotLayout by slot index, for the temporaries that follow them too
    cdef set written  # the indices of the temporaries that earlier commands have made

    # The elementwise command in hand.
    cdef int count
    cdef int ndim
    cdef Region regions[MOST_REGIONS]
    cdef int64_t shape[PITCH]
    cdef int64_t strides[MOST_REGIONS * PITCH]
    cdef int64_t guided_strides[(1 + MOST_REGIONS) * PITCH]  # here, to spare the stack

    cdef inline SlotLayout layout_of(self, const Region* region):
        return layout_at(self.layouts, region.address) if region.low < region.high else None

    cdef bint is_new_temporary(self, const Region* region) except -1:
        return (region.address & IN_SLOT and slot_index(region.address) not in self.written
                and (<Slot>self.target.slots[slot_index(region.address)]).name is None)

    cdef int add(self, const Command* command) except -1:
        cdef Access accesses[MOST_REGIONS]
        cdef int index, count = list_accesses(command, accesses)
        cdef Draft draft
        open_draft(&draft)
        try:
            if command.kind == APPLY and application_of(<Operation*>command.detail).items == 0:
                count = 0
            if not any([layout_at(self.layouts, accesses[index].start) is not None
                        for index in range(count)]):
                self.target.append(command)
            elif self.rewrite(&draft, command):
                self.target.append(&draft.command)
            else:
                add_staged(self.target, self.layouts, command)
        finally:
            close_draft(&draft)
        for index in range(count):
            if accesses[index].writes and accesses[index].start & IN_SLOT:
                self.written.add(slot_index(accesses[index].start))
        return 0

    cdef bint rewrite(self, Draft* draft, const Command* command) except -1:
        """Return false if it is better to stage the operands, or if one would have no strides."""
        if command.kind == BLOCKS:
            return self.rewrite_blocks(copy_command(draft, command))
        if command.kind == DISPATCH:
            return self.rewrite_dispatch(copy_command(draft, command))
        if command.kind <= FILL:
            self.load_flat(command)
        else:
            self.load(<Operation*>command.detail)
        if not self.map_regions() or command.kind == APPLY and self.needs_transposing():
            return False
        self.follow_memory()
        self.store(draft, command)
        return True

    cdef void load(self, const Operation* operation) noexcept:
        cdef int index
        self.count, self.ndim = operation.region_count, operation.ndim
        memcpy(self.regions, regions_of(operation), self.count * sizeof(Region))
        memcpy(self.shape, shape_of(operation), self.ndim * sizeof(int64_t))
        for index in range(self.count):
            memcpy(self.strides + index * PITCH, strides_of(operation, index),
                   self.ndim * sizeof(int64_t))

    cdef int load_flat(self, const Command* command) except -1:
        """Take a transfer of bytes as one of items: its pattern, or those of its slot."""
        cdef uint64_t address = command.dst if command.dst & IN_SLOT else command.src
        cdef int64_t itemsize = command.detail_size
        cdef uint64_t src = command.src
        if command.kind != FILL:
            itemsize = (<Slot>self.target.slots[slot_index(address)]).dtype.itemsize
            offset = address - slot_address(slot_index(address))
            if command.length % itemsize or offset % itemsize:
                itemsize = 1
        if command.kind == UPDATE:
            data = PyBytes_FromStringAndSize(<char*>command.detail, command.length)
            self.target.keep_alive(data)
            src = <uint64_t>PyBytes_AS_STRING(data)
        self.count, self.ndim, self.shape[0] = 2, 1, command.length // itemsize
        self.regions[0] = Region(command.dst, 0, command.length, itemsize, WRITE)
        self.regions[1] = Region(src, 0, command.length, itemsize, READ)
        self.strides[0] = self.strides[PITCH] = itemsize
        if command.kind == FILL:
            self.regions[1], self.strides[PITCH] = Region(0, 0, itemsize, itemsize, 0), 0
        return 0

    cdef void split(self, int axis, int64_t inner) noexcept:
        cdef int index, later
        cdef int64_t* row
        for index in range(-1, self.count):
            row = &self.shape[0] if index < 0 else self.strides + index * PITCH
            for later in range(self.ndim, axis, -1):
                row[later] = row[later - 1]
            if index < 0:
                row[axis], row[axis + 1] = row[axis] // inner, inner
            else:
                row[axis] *= inner
        self.ndim += 1

    cdef bint map_regions(self) except -1:
        """First split the dimensions that run on from one axis of a binding into the next."""
        cdef int index, axis
        cdef int64_t inner
        for index in range(self.count):
            layout = self.layout_of(self.regions + index)
            axis = 0
            while layout is not None and axis < self.ndim:
                inner = find_split(layout, self.shape[axis], self.strides[index * PITCH + axis])
                if inner == 0 or self.ndim == MOST_DIMENSIONS:
                    axis += 1
                else:
                    self.split(axis, inner)
        for index in range(self.count):
            layout = self.layout_of(self.regions + index)
            if layout is not None and not map_view(layout, self.regions + index, self.ndim,
                                                   self.shape, self.strides + index * PITCH):
                return False
        return True

    cdef bint needs_transposing(self) except -1:
        """Whether the operands lie in different orders, and a binding is the cause.

        A loop that strides across memory is several times slower than a transposing copy.
        """
        cdef const Region* region
        cdef int64_t stride, least, items = 1
        cdef int index, axis, innermost
        cdef set orders = set()
        cdef bint is_caused = False
        for axis in range(self.ndim):
            items *= self.shape[axis]
        for index in range(self.count if items >= LEAST_TRANSPOSED_ITEMS else 0):
            region = self.regions + index
            least = innermost = -1
            for axis in range(self.ndim):
                stride = llabs(self.strides[index * PITCH + axis])
                if self.shape[axis] > 1 and (least < 0 or stride <= least):
                    least, innermost = stride, axis
            if least == 0 or self.is_new_temporary(region):
                continue
            orders.add(innermost)
            layout = self.layout_of(region)
            if layout is not None:
                # Staging copies whole rows, which must not be far more than the command uses.
                if 2 * items * region.itemsize < layout.extents[0] * layout.packed[0]:
                    return False
                is_caused |= innermost != self.ndim - 1
        return is_caused and len(orders) > 1

    cdef int choose_guide(self) except -2:
        """Return the operand whose order to follow: an output, else a strided input; or -1."""
        cdef int index, axis, guide = -1
        cdef const Region* region
        cdef bint is_full
        for index in range(self.count):
            region = self.regions + index
            is_full = region.access != 0 and not self.is_new_temporary(region)
            for axis in range(self.ndim):
                is_full &= self.strides[index * PITCH + axis] != 0 or self.shape[axis] == 1
            if is_full and region.access & WRITE:
                return index
            if is_full and guide < 0 and self.layout_of(region) is not None:
                guide = index
        return guide

    cdef int follow_memory(self) except -1:
        """Meet the items in the order in which they lie, and lay new temporaries out likewise."""
        cdef int64_t* table = self.guided_strides
        cdef char* starts[MOST_REGIONS + 1]
        cdef int index, guide = self.choose_guide()
        if guide >= 0:  # both functions follow the first row of their table
            memcpy(table, self.strides + guide * PITCH, PITCH * sizeof(int64_t))
            memcpy(table + PITCH, self.strides, self.count * PITCH * sizeof(int64_t))
            for index in range(-1, self.count):
                starts[index + 1] = <char*>self.regions[guide if index < 0 else index].address
            face_forward(self.ndim, self.shape, table, self.count + 1, PITCH, starts)
            order_dimensions(self.ndim, self.shape, table, self.count + 1, PITCH)
            memcpy(self.strides, table + PITCH, self.count * PITCH * sizeof(int64_t))
            for index in range(self.count):
                self.regions[index].address = <uint64_t>starts[index + 1]
                cover_dimensions(self.regions + index, self.ndim, self.shape,
                                 self.strides + index * PITCH)
                if self.is_new_temporary(self.regions + index):
                    self.pack_temporary(index)
        self.ndim = merge_dimensions(self.ndim, self.shape, self.strides, self.count, PITCH)
        if self.ndim == 0:
            self.ndim = self.shape[0] = 1
            for index in range(self.count):
                self.strides[index * PITCH] = self.regions[index].itemsize
        return 0

    cdef int pack_temporary(self, int index) except -1:
        """Give a temporary the layout in which this command writes it from front to back."""
        cdef Region* region = self.regions + index
        cdef int64_t* strides = self.strides + index * PITCH
        cdef int64_t table[2 * PITCH]  # its strides as recorded, and as they become
        cdef int64_t shape[PITCH]
        cdef char* starts[2]
        cdef int64_t size = region.itemsize
        cdef int axis
        starts[0] = <char*>region.address
        region.address = slot_address(slot_index(region.address))
        starts[1] = <char*>region.address
        for axis in reversed(range(self.ndim)):
            shape[axis], table[axis] = self.shape[axis], strides[axis]
            strides[axis] = table[PITCH + axis] = size
            size *= self.shape[axis]
        region.low, region.high = 0, size
        face_forward(self.ndim, shape, table, 2, PITCH, starts)
        order_dimensions(self.ndim, shape, table, 2, PITCH)
        self.layouts[slot_index(region.address)] = new_slot_layout(
            <uint64_t>starts[1], self.ndim, shape, table + PITCH, region.itemsize)
        return 0

    cdef int store(self, Draft* draft, const Command* command) except -1:
        """Its parameters and captured data follow the new dimensions. The data stays aligned."""
        cdef const char* detail = <char*>command.detail
        cdef int64_t first = 0, data = 0, end = command.detail_size if command.kind == FILL else 0
        cdef int index
        if command.kind >= STRIDED:
            first, end = <char*>parameters_of(<Operation*>detail) - detail, command.detail_size
            data = end
            for index in range(self.count):
                if self.regions[index].access == 0:
                    data = min(data, <int64_t>self.regions[index].address)
        cdef Operation* operation = reserve_operation(
            draft, max(command.kind, STRIDED), name_of(command), self.count, self.ndim,
            end - first + DETAIL_ALIGNMENT)
        cdef int64_t shift = <char*>parameters_of(operation) - <char*>operation - first
        if data > first:  # a flat copy has no detail
            memcpy(<char*>operation + first + shift, detail + first, data - first)
        shift += -shift & (DETAIL_ALIGNMENT - 1)
        if end > data:
            memcpy(<char*>operation + data + shift, detail + data, end - data)
        memcpy(shape_of(operation), self.shape, self.ndim * sizeof(int64_t))
        for index in range(self.count):
            regions_of(operation)[index] = self.regions[index]
            if self.regions[index].access == 0:
                regions_of(operation)[index].address += shift
            memcpy(strides_of(operation, index), self.strides + index * PITCH,
                   self.ndim * sizeof(int64_t))
        draft.command.length = command.length
        return 0

    cdef bint rewrite_blocks(self, Operation* operation) except -1:
        """To each side, the axis along which its blocks lie is one more dimension."""
        cdef BlockParameters* parameters = <BlockParameters*>parameters_of(operation)
        cdef Region* region
        cdef int side, ndim = operation.ndim
        memcpy(self.shape, shape_of(operation), ndim * sizeof(int64_t))
        for side in range(2):
            region = regions_of(operation) + side
            layout = self.layout_of(region)
            if layout is not None:
                memcpy(self.strides, strides_of(operation, side), ndim * sizeof(int64_t))
                self.shape[ndim] = parameters.sides[side].block_count
                self.strides[ndim] = parameters.sides[side].block_stride
                if not map_view(layout, region, ndim + 1, self.shape, self.strides):
                    return False
                memcpy(strides_of(operation, side), self.strides, ndim * sizeof(int64_t))
                parameters.sides[side].block_stride = self.strides[ndim]
            region += FIRST_INDEX_REGION
            layout = self.layout_of(region)
            if layout is not None and not map_view(layout, region, 1, &parameters.count,
                                                   &parameters.sides[side].index_stride):
                return False
        return True

    cdef bint rewrite_dispatch(self, Operation* operation) except -1:
        cdef Dispatch* dispatch = dispatch_of(operation)
        cdef Region* region
        cdef Need* need
        cdef int64_t* form
        cdef int index, axis
        for index in range(operation.region_count):
            region = regions_of(operation) + index
            layout = self.layout_of(region)
            if layout is None:
                continue
            if index >= dispatch.binding_count:  # a scalar or a grid, which is read in one piece
                region.itemsize = region.high
                if not map_view(layout, region, 0, NULL, NULL):
                    return False
                continue
            form = geometry_of(dispatch) + geometry_of(dispatch)[index]
            need = needs_of(dispatch) + index
            memcpy(self.strides, form + 1 + form[0], form[0] * sizeof(int64_t))
            if not map_view(layout, region, form[0], form + 1, form + 1 + form[0]):
                return False
            need.gather |= not self.for_host  # a GPU's bindings must start at aligned offsets
            for axis in range(form[0]):  # the kernel was compiled for the strides that it had
                need.gather |= form[1 + axis] > 1 and form[1 + form[0] + axis] != self.strides[axis]
        return True


cdef uint64_t origin_of(int64_t slot, cnp.ndarray layout) noexcept:
    """Return the address of a binding's first item: in its slot, unless it spans too much."""
    cdef Access span = access_to(layout, False)
    if (span.end - span.start) >> SLOT_SHIFT:
        return <uint64_t>layout.data
    return slot_address(slot) + (<uint64_t>layout.data - span.start)


cdef Program rewrite_program(Program source, dict layouts, bint for_host):
    cdef Program program = Program.__new__(Program)
    cdef Rewriter rewriter = Rewriter.__new__(Rewriter)
    cdef cnp.ndarray layout
    cdef int64_t index
    cdef list numbers = []
    # Not `source` itself, which keeps the result.
    program.kept, program.slots = source.kept.copy(), source.slots.copy()
    program.has_temporaries = source.has_temporaries
    rewriter.target, rewriter.layouts, rewriter.written = program, {}, set()
    rewriter.for_host = for_host
    for index, layout in layouts.items():
        rewriter.layouts[index] = new_slot_layout(
            origin_of(index, layout), layout.ndim, <int64_t*>layout.shape, <int64_t*>layout.strides,
            cnp.PyArray_ITEMSIZE(layout))
    for index in range(source.count):
        rewriter.add(source.commands + index)
        numbers += [index] * (program.count - len(numbers))
    if program.count != source.count:
        program.numbers = np.array(numbers, np.int64)
    program.seal(for_host)
    return program


cdef bytes key_of(dict layouts):
    """Return, for each binding, its slot, origin, number of dimensions, shape and strides."""
    cdef cnp.ndarray layout
    cdef int64_t slot, count = 0
    for layout in layouts.values():
        count += 3 + 2 * layout.ndim
    cdef bytes key = PyBytes_FromStringAndSize(NULL, count * sizeof(int64_t))
    cdef int64_t* words = <int64_t*>PyBytes_AS_STRING(key)
    for slot, layout in layouts.items():
        words[0], words[1], words[2] = slot, origin_of(slot, layout), layout.ndim
        memcpy(words + 3, layout.shape, layout.ndim * sizeof(int64_t))
        memcpy(words + 3 + layout.ndim, layout.strides, layout.ndim * sizeof(int64_t))
        words += 3 + 2 * layout.ndim
    return key


cdef Program restrided(Program program, dict layouts, bint for_host):
    cdef Program found
    key = key_of(layouts)
    found = program.restrided.get(key)
    if found is None:
        found = rewrite_program(program, layouts, for_host)
        with cython.critical_section(program):
            program.restrided[key] = found
            if len(program.restrided) > MOST_RESTRIDED:
                _dropped = program.restrided.pop(next(iter(program.restrided)))
    return found
