"""Checks the operands that a run supplies for slots, at a cost by the slot."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from hal.core.backend cimport accept, require_operands_on
from hal.core.bits cimport ANY_USAGE, FOR_CONSTANT, FOR_DISPATCH, FOR_TRANSFER, WRITE
from hal.core.command cimport Region, slot_address
from hal.core.draft cimport close_draft, Draft, open_draft
from hal.core.footprint cimport conflict_among, Footprint
from hal.core.foreign cimport storable_value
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
    bound.kept = []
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
    return np.array(storable_value(value, slot.dtype), slot.dtype)


cdef int check_binding(Slot slot, object value, const Operand* operand, bytes name) except -1:
    cdef int usage
    source = (<BufferView>value).source if isinstance(value, BufferView) else value
    if isinstance(source, Memory):
        for usage in (FOR_TRANSFER, FOR_DISPATCH, FOR_CONSTANT):
            if slot.usage_bits & usage:
                check_memory(source, name, 0, usage | (FOR_DISPATCH if usage == FOR_CONSTANT else 0))
    if operand.layout == NULL:
        if operand.size != slot.size:
            raise InvalidArgumentError(
                f"slot {slot.name!r} has {slot.size} bytes, but its binding has {operand.size}")
        return 0
    layout = <cnp.ndarray>operand.layout
    if layout.descr is not slot.dtype and layout.descr != slot.dtype or not fits(layout, slot.shape):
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
        bound.kept.append(described)
        bound.kept.append(hold(described))
    finally:
        close_draft(&draft)
    bound.addresses[slot.index] = operand.address
    if slot.access_bits and operand.size:
        cover(&region, &operand, slot.access_bits)
        bound.accesses[bound.access_count] = Access(
            region.address + region.low, region.address + region.high, slot.access_bits & WRITE != 0)
        bound.access_count += 1
    return operand.contiguous or not slot.access_bits


cdef Bound bind(Backend device, Program program, dict bindings):
    cdef Bound bound = new_bound(program)
    cdef Footprint fixed = program.footprint()
    cdef Slot slot
    cdef dict strided = {}
    cdef int64_t index
    for slot in program.named_slots.values():
        value = bindings.get(slot.name, Bound)
        if value is Bound:
            raise InvalidArgumentError(f"slot {slot.name!r} has no binding")
        if not bind_slot(bound, device, slot, value):
            strided[slot] = bound.kept[-2]
            if fixed.conflicts_with(&bound.accesses[bound.access_count - 1]):
                refuse_strided_overlap(slot, "a recorded operand")
    if strided or conflict_among(bound.accesses, bound.access_count):
        return relocate(device, bound, strided)
    for index in range(bound.access_count):
        if fixed.conflicts_with(&bound.accesses[index]):
            return relocate(device, bound, strided)
    return bound


# The slower path: a program of its own, planned on the real addresses.

cdef int refuse_strided_overlap(Slot slot, str other) except -1:
    raise InvalidArgumentError(
        f"the binding of slot {slot.name!r} is not C-contiguous and overlaps {other}, with one of "
        "them written: bind a contiguous array, and slice the slot instead")


cdef object layout_of(object described):
    if isinstance(described, Memory):
        return new_layout((<Memory>described).address, np.dtype(np.uint8), 1,
                          <cnp.npy_intp*>&(<Memory>described).size, NULL)
    return (<BufferView>described).layout if isinstance(described, BufferView) else described


cdef int record_copy(Backend device, Program program, dst, src) except -1:
    cdef Draft draft
    open_draft(&draft)
    try:
        draft_copy(&draft, dst, src, 0, 0, None)
        accept(device, &draft)
        return program.record(&draft)
    finally:
        close_draft(&draft)


cdef list stage_strided(Backend device, Bound bound, Program staged, dict strided):
    """Gather each strided binding into a temporary, and return the copies that undo that."""
    cdef Slot slot, other
    cdef BufferView temporary
    cdef dict temporaries = {}
    cdef dict returns = {}
    cdef dict layouts = {slot: layout_of(described) for slot, described
                         in zip(bound.program.named_slots.values(), bound.kept[::2])}
    cdef dict keys = {slot: (<uint64_t>cnp.PyArray_DATA(layout), layout.dtype, layout.shape,
                             layout.strides) for slot, layout in layouts.items()}
    for slot, described in strided.items():
        for other in layouts:
            if (keys[other] != keys[slot] and other.access_bits
                    and (other.access_bits | slot.access_bits) & WRITE
                    and share_bytes(layouts[slot], layouts[other])):
                refuse_strided_overlap(slot, f"that of slot {other.name!r}")
        if keys[slot] not in temporaries:
            temporaries[keys[slot]] = staged.add_slot(None, described.shape, slot.dtype)
            record_copy(device, staged, temporaries[keys[slot]], described)
        temporary = temporaries[keys[slot]]
        bound.addresses[slot.index] = slot_address((<Slot>temporary.source).index)
        if slot.access_bits & WRITE:
            returns[keys[slot]] = (described, temporary)
    return list(returns.values())


cdef Bound relocate(Backend device, Bound bound, dict strided):
    cdef Program program = Program.__new__(Program)
    cdef list returns = stage_strided(device, bound, program, strided) if strided else []
    program.extend(bound.program, bound.addresses)
    for dst, src in returns:
        record_copy(device, program, dst, src)
    program.seal(device.is_host)
    cdef Bound relocated = new_bound(program)
    relocated.kept = bound.kept
    return relocated
