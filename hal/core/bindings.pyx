"""Checks the operands that a run supplies for slots, at a cost by the slot."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from hal.core.backend cimport require_operands_on
from hal.core.bits cimport ANY_USAGE, FOR_CONSTANT, FOR_DISPATCH, FOR_TRANSFER, WRITE
from hal.core.command cimport Region
from hal.core.draft cimport close_draft, Draft, open_draft
from hal.core.footprint cimport conflict_among, Footprint
from hal.core.foreign cimport convert_for
from hal.core.memory cimport BufferView, hold, Memory, Slot
from hal.core.operand cimport check_memory, cover, describe, Operand, require_distinct_items
from hal.core.outputs cimport require_disjoint_outputs
from hal.core.program cimport new_addresses
from hal.core.restride cimport restrided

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
    bound.addresses = new_addresses(program)
    bound.accesses = <Access*>PyMem_Calloc(len(program.named_slots) + 1, sizeof(Access))
    if bound.accesses == NULL:
        raise MemoryError()
    return bound


cdef object capture_scalar(Slot slot, object value):
    if slot.shape or slot.access_bits & WRITE:
        raise TypeError(f"slot {slot.name!r} needs an array or buffer, not {type(value).__name__}")
    cdef bint is_integer = isinstance(value, np.generic) and value.dtype.kind in "iu"
    if not np.can_cast(np.result_type(value, slot.dtype), slot.dtype, "same_kind") and not (
            is_integer and slot.dtype.kind == "u"):
        raise InvalidArgumentError(f"slot {slot.name!r} is {slot.dtype}, and cannot hold {value!r}")
    if is_integer:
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
    cdef int axis
    cdef bint is_equal = layout.ndim == len(shape)
    for axis in range(layout.ndim if is_equal else 0):
        is_equal &= layout.shape[axis] == <int64_t>shape[axis]
    return is_equal or (layout.ndim == 1 or len(shape) == 1) and layout.size == prod(shape)


cdef bint bind_slot(Bound bound, Backend device, Slot slot, object value) except -1:
    """Store the slot's address and range. Return whether its items lie side by side."""
    cdef Draft draft
    cdef Operand operand
    cdef Region region
    if not cnp.PyArray_CheckExact(value) and isinstance(value, (int, float, complex, cnp.generic)):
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
    return operand.contiguous or not (slot.access_bits and operand.size)


cdef inline cnp.ndarray layout_of(object described):
    return (<BufferView>described).layout if isinstance(described, BufferView) else described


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
            strided[slot.index] = layout_of(bound.described[-1])
            bound.addresses[slot.index] = bound.accesses[bound.access_count - 1].start
    if strided:
        bound.program = restrided(program, strided, device.is_host)
    # A program with commands added to it has more temporaries than `bound` has room for.
    if bound.program.numbers is not None or conflict_among(bound.accesses, bound.access_count):
        return relocate(device, bound, len(program.slots))
    for index in range(bound.access_count):
        if fixed.conflicts_with(&bound.accesses[index]):
            return relocate(device, bound, len(program.slots))
    return bound


cdef Bound relocate(Backend device, Bound bound, int64_t slot_count):
    """The slower path: a program of its own, planned on the real addresses."""
    cdef Program source = bound.program, program = Program.__new__(Program)
    cdef uint64_t* addresses = new_addresses(source)
    try:
        memcpy(addresses, bound.addresses, slot_count * sizeof(uint64_t))
        program.inherit(source, addresses)
        program.extend(source, addresses)
    finally:
        PyMem_Free(addresses)
    program.numbers = source.numbers
    require_disjoint_outputs(program)
    program.seal(device.is_host)
    cdef Bound relocated = new_bound(program)
    relocated.described, relocated.kept = bound.described, bound.kept
    return relocated
