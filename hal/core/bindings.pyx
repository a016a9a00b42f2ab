"""Checks the operands that a run supplies for slots, at a cost by the slot."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from hal.core.backend cimport accept, require_operands_on
from hal.core.bits cimport ANY_USAGE, FOR_CONSTANT, FOR_DISPATCH, FOR_TRANSFER, WRITE
from hal.core.command cimport (
    IN_SLOT, list_accesses, MOST_REGIONS, Region, slot_address, slot_index,
)
from hal.core.draft cimport close_draft, Draft, open_draft
from hal.core.footprint cimport conflict_among, Footprint
from hal.core.foreign cimport convert_for
from hal.core.memory cimport BufferView, hold, Memory, new_layout, Slot
from hal.core.operand cimport (
    check_memory, cover, describe, Operand, require_distinct_items, share_bytes,
)
from hal.core.transfers cimport draft_copy

from math import prod

import numpy as np

from hal.core.errors import InvalidArgumentError

cnp.import_array()


@cython.final
cdef class Bound:
    """A program with its bindings."""

    def __dealloc__(self):
        PyMem_Free(self.addresses)
        PyMem_Free(self.accesses)


cdef Bound new_bound(Program program):
    cdef Bound bound = Bound.__new__(Bound)
    bound.program = program
    bound.described, bound.kept = [], []
    bound.addresses = <uint64_t*>PyMem_Calloc(len(program.slots) + 1, sizeof(uint64_t))
    bound.accesses = <Access*>PyMem_Calloc(len(program.named_slots) + 1, sizeof(Access))
    if bound.addresses == NULL or bound.accesses == NULL:
        raise MemoryError()
    return bound


cdef object capture_scalar(Slot slot, object value):
    if slot.shape or slot.access_bits & WRITE:
        raise TypeError(f"slot {slot.name!r} needs an array or buffer, not {type(value).__name__}")
    if not np.can_cast(np.result_type(value, slot.dtype), slot.dtype, "same_kind") and not (
            isinstance(value, np.integer) and slot.dtype.kind == "u"):
        raise InvalidArgumentError(f"slot {slot.name!r} is {slot.dtype}, and cannot hold {value!r}")
    if isinstance(value, np.integer):
        value = int(value)  # so that it is refused if it does not fit
    return convert_for(np.empty((), slot.dtype), value)


cdef int check_binding(Slot slot, object value, const Operand* operand, bytes name) except -1:
    cdef int usage
    source = (<BufferView>value).source if isinstance(value, BufferView) else value
    if isinstance(source, Memory):
        for usage in (FOR_TRANSFER, FOR_DISPATCH, FOR_CONSTANT):
            if slot.usage_bits & usage:
                check_memory(source, name, 0,
                             usage | (FOR_DISPATCH if usage == FOR_CONSTANT else 0))
    if operand.layout == NULL:
        if operand.size != slot.size:
            raise InvalidArgumentError(
                f"slot {slot.name!r} has {slot.size} bytes, but its binding has {operand.size}")
        return 0
    layout = <cnp.ndarray>operand.layout
    if (layout.descr is not slot.dtype and layout.descr != slot.dtype
            or not fits(layout, slot.shape)):
        raise InvalidArgumentError(
            f"slot {slot.name!r} is {slot.dtype} of shape {slot.shape}, but its binding is "
            f"{layout.descr} of shape {(<object>layout).shape}")
    return require_distinct_items(operand, name) if slot.access_bits & WRITE else 0


cdef bint fits(cnp.ndarray layout, tuple shape) except -1:
    """Whether the shapes are equal, or one is flat and the sizes are."""
    own = (<object>layout).shape
    return own == shape or (len(own) == 1 or len(shape) == 1) and layout.size == prod(shape)


cdef bint bind_slot(Bound bound, Backend device, Slot slot, object value) except -1:
    """Store the slot's address and range. Return whether its items lie side by side."""
    cdef Draft draft
    cdef Operand operand
    cdef Region region
    if isinstance(value, (int, float, complex, np.generic)):
        value = capture_scalar(slot, value)
    open_draft(&draft)
    try:
        describe(&draft, &operand, value, slot.label, slot.access_bits, ANY_USAGE)
        if draft.has_slots:
            raise InvalidArgumentError(f"slot {slot.name!r} is bound to another slot")
        require_operands_on(device, &draft)
        described = <object>draft.kept[0]
        check_binding(slot, described, &operand, slot.label)
        bound.described.append(described)
        bound.kept.append(hold(described))
    finally:
        close_draft(&draft)
    bound.addresses[slot.index] = operand.address
    if slot.access_bits and operand.size:
        cover(&region, &operand, slot.access_bits)
        bound.accesses[bound.access_count] = Access(
            region.address + region.low, region.address + region.high, region.access & WRITE != 0)
        bound.access_count += 1
    return operand.contiguous or not slot.access_bits


cdef Bound bind(Backend device, Program program, dict bindings):
    cdef Bound bound = new_bound(program)
    cdef Footprint fixed = program.footprint()
    cdef Slot slot
    cdef dict strided = {}
    cdef bint tangled = False
    cdef int64_t index
    for slot in program.named_slots.values():
        value = bindings.get(slot.name, Bound)
        if value is Bound:
            raise InvalidArgumentError(f"slot {slot.name!r} has no binding")
        if not bind_slot(bound, device, slot, value):
            strided[slot] = bound.described[-1]
            tangled |= fixed.conflicts_with(&bound.accesses[bound.access_count - 1])
    if strided or conflict_among(bound.accesses, bound.access_count):
        return relocate(device, bound, strided, tangled)
    for index in range(bound.access_count):
        if fixed.conflicts_with(&bound.accesses[index]):
            return relocate(device, bound, strided, False)
    return bound


# The slower path: a program of its own, planned on the real addresses.

cdef object layout_of(object described):
    if isinstance(described, Memory):
        return new_layout((<Memory>described).address, np.dtype(np.uint8), 1,
                          <cnp.npy_intp*>&(<Memory>described).size, NULL)
    return (<BufferView>described).layout if isinstance(described, BufferView) else described


cdef int record_copy(Backend device, Program program, dst, src) except -1:
    cdef Draft draft
    open_draft(&draft)
    try:
        draft_copy(&draft, dst, src, None, None, None)
        accept(device, &draft)
        return program.record(&draft)
    finally:
        close_draft(&draft)


cdef bint stage_strided(Bound bound, Program staged, dict strided, dict stand_ins) except -1:
    """Put a temporary in place of each strided binding, and return whether one meets another.

    `stand_ins` gets the binding and its temporary, by the slot's index.
    """
    cdef Slot slot, other
    cdef BufferView temporary
    cdef bint tangled = False
    cdef dict pairs = {}
    cdef dict layouts = {slot: layout_of(described) for slot, described
                         in zip(bound.program.named_slots.values(), bound.described)}
    cdef dict keys = {slot: (<uint64_t>cnp.PyArray_DATA(layout), layout.dtype, layout.shape,
                             layout.strides) for slot, layout in layouts.items()}
    for slot, described in strided.items():
        for other in layouts:
            tangled = tangled or (keys[other] != keys[slot] and other.access_bits != 0
                                  and (other.access_bits | slot.access_bits) & WRITE != 0
                                  and share_bytes(layouts[slot], layouts[other]))
        if keys[slot] not in pairs:
            pairs[keys[slot]] = described, staged.add_slot(None, described.shape, slot.dtype)
        stand_ins[slot.index] = pairs[keys[slot]]
        temporary = pairs[keys[slot]][1]
        bound.addresses[slot.index] = slot_address((<Slot>temporary.source).index)
    return tangled


cdef int extend_staged(Backend device, Program staged, Bound bound, dict stand_ins, int64_t first,
                       int64_t end, bint tangled) except -1:
    """Gather the strided bindings of some commands before them, and scatter the written after."""
    cdef Access accesses[MOST_REGIONS]
    cdef dict touched = {}, written = {}
    cdef int64_t index
    cdef int access, outputs = 0
    for index in range(first, end):
        for access in range(list_accesses(bound.program.commands + index, accesses)):
            outputs += tangled and accesses[access].writes
            if accesses[access].start & IN_SLOT and slot_index(accesses[access].start) in stand_ins:
                described, temporary = stand_ins[slot_index(accesses[access].start)]
                touched[temporary] = described
                if accesses[access].writes:
                    written[temporary] = described
    if written and outputs > 1:  # scattering one might undo the other
        raise InvalidArgumentError(
            f"command {first} has several outputs, and one is bound to a strided array while "
            "strided bindings overlap other operands: bind a contiguous array, and slice the slot")
    for temporary, described in touched.items():
        record_copy(device, staged, temporary, described)
    staged.extend(bound.program, first, end, bound.addresses)
    for temporary, described in written.items():
        record_copy(device, staged, described, temporary)
    return 0


cdef Bound relocate(Backend device, Bound bound, dict strided, bint tangled):
    """`tangled` says that a strided binding meets another operand: no copy of it stays current."""
    cdef Program program = Program.__new__(Program)
    cdef int64_t index, count = bound.program.count
    cdef dict stand_ins = {}
    program.inherit(bound.program, bound.addresses)
    if not strided:
        program.extend(bound.program, 0, count, bound.addresses)
    elif stage_strided(bound, program, strided, stand_ins) or tangled:
        for index in range(count):
            extend_staged(device, program, bound, stand_ins, index, index + 1, True)
    else:
        extend_staged(device, program, bound, stand_ins, 0, count, False)
    program.seal(device.is_host)
    cdef Bound relocated = new_bound(program)
    relocated.described, relocated.kept = bound.described, bound.kept
    return relocated
