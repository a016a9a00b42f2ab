"""Turns whatever a user passes as an operand into an address and a layout."""
from libc.stdlib cimport llabs

from hal.core.bits cimport READ
from hal.core.command cimport cover_dimensions
from hal.core.foreign cimport adopt
from hal.core.memory cimport base_of, BufferView, owner_of, Slot

import numpy as np

from hal.core.errors import InvalidArgumentError, PermissionDeniedError
from hal.core.flags import BufferUsage, MemoryAccess
from hal.core.records import leaves_out_fields

cnp.import_array()


cdef int refuse_memory(Memory memory, const char* name, int access, int usage) except -1:
    if access & ~memory.access_bits == WRITE and memory.access_bits == READ:
        raise PermissionDeniedError(f"{name.decode()} is read-only")
    if access & ~memory.access_bits:
        raise PermissionDeniedError(
            f"{name.decode()} needs {MemoryAccess(access).name} access, "
            f"but allows {MemoryAccess(memory.access_bits).name}")
    raise PermissionDeniedError(
        f"{name.decode()} needs {' or '.join([flag.name for flag in BufferUsage(usage)])} usage, "
        f"but has {BufferUsage(memory.usage_bits).name}")


cdef int note_device(Draft* draft, Memory memory, const char* name) except -1:
    if memory.device is None or draft.device == <PyObject*>memory.device:
        return 0
    if draft.device == NULL or not draft.off_host:
        draft.device = <PyObject*>memory.device
        draft.off_host = memory.off_host
    elif memory.off_host:
        raise InvalidArgumentError(f"{name.decode()} is on {memory.device!r}, but another operand "
                                   f"is on {<object>draft.device!r}: copy through host memory")
    return 0


cdef int require_whole_records(cnp.ndarray array, const char* name) except -1:
    """Refuse a view such as `table[["x", "z"]]`: writing its whole items would write y."""
    cdef PyObject* whole = <PyObject*>array
    if cnp.PyArray_TYPE(array) != cnp.NPY_VOID:
        return 0
    while base_of(whole) != NULL and cnp.PyArray_Check(<object>base_of(whole)):
        whole = base_of(whole)
    whole_dtype = (<cnp.ndarray>whole).descr
    if whole_dtype is not array.descr and leaves_out_fields(array.descr, whole_dtype):
        raise InvalidArgumentError(
            f"{name.decode()} is a view of only some fields, and writing its items would overwrite "
            f"the others: write each of {array.dtype.names} by itself")
    return 0


cdef int describe_other(Draft* draft, Operand* operand, object value, const char* name,
                        int access, int usage) except -1:
    source = value
    if access & WRITE and cnp.PyArray_Check(value):
        require_whole_records(value, name)
    if isinstance(value, Memory):
        describe_memory(operand, <Memory>value)
    elif isinstance(value, BufferView):
        describe_layout(operand, (<BufferView>value).layout)
        source = (<BufferView>value).source
        if isinstance(source, Slot):
            draft.has_slots = True
            return keep(draft, value)
    elif not cnp.PyArray_CheckExact(value):
        value = adopt(value, name)
        draft.may_write_revocable |= access & WRITE and is_revocable(owner_of(value))
        return describe(draft, operand, value, name, access, usage)
    elif holds_pointers(cnp.PyArray_DESCR(<cnp.ndarray>value)):
        raise TypeError(
            f"{name.decode()} has dtype {value.dtype}, which holds pointers that hal cannot move")
    elif cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value):
        describe_layout(operand, <cnp.ndarray>value)
        return keep(draft, value)
    else:
        raise PermissionDeniedError(f"{name.decode()} is read-only")
    check_memory(<Memory>source, name, access, usage)
    note_device(draft, <Memory>source, name)
    draft.may_write_revocable |= access & WRITE and is_revocable(owner_of(source))
    return keep(draft, value)


cdef void cover(Region* region, const Operand* operand, int access) noexcept:
    region[0] = Region(operand.address, 0, operand.size, 1, access)
    if operand.layout == NULL:
        return
    region.itemsize = itemsize_of(operand)
    if not operand.contiguous and operand.size:
        cover_dimensions(region, ndim_of(operand), extents_of(operand), steps_of(operand))


cdef Access access_to(cnp.ndarray layout, bint writes) noexcept:
    cdef Operand operand
    cdef Region region
    describe_layout(&operand, layout)
    cover(&region, &operand, 0)
    return Access(region.address + region.low, region.address + region.high, writes)


cdef bint broadcast_strides(const Operand* operand, int ndim, const int64_t* shape,
                            int64_t* strides) noexcept:
    cdef int axis, own_ndim = ndim_of(operand)
    cdef int64_t extent
    for axis in range(ndim - own_ndim):
        strides[axis] = 0
    for axis in range(ndim - own_ndim, ndim):  # negative for extra leading axes, which must be 1
        extent = extents_of(operand)[axis - ndim + own_ndim]
        if axis >= 0 and extent == shape[axis]:
            strides[axis] = steps_of(operand)[axis - ndim + own_ndim]
        elif extent != 1:
            return False
        elif axis >= 0:
            strides[axis] = 0
    return True


cdef bint axes_nest(cnp.ndarray layout) noexcept:
    """Whether each axis steps past all that the finer ones span, as slicing always leaves it."""
    cdef int axis, other, ndim = cnp.PyArray_NDIM(layout)
    cdef const cnp.npy_intp* shape = cnp.PyArray_DIMS(layout)
    cdef const cnp.npy_intp* strides = cnp.PyArray_STRIDES(layout)
    cdef int64_t span
    for axis in range(ndim):
        span = cnp.PyArray_ITEMSIZE(layout)
        for other in range(ndim):
            if other != axis and llabs(strides[other]) <= llabs(strides[axis]):
                span += (shape[other] - 1) * llabs(strides[other])
        if shape[axis] > 1 and llabs(strides[axis]) < span:
            return False
    return True


cdef int require_distinct_items(const Operand* operand, const char* name) except -1:
    if operand.contiguous or operand.size == 0 or axes_nest(<cnp.ndarray>operand.layout):
        return 0
    # Two items that collide differ first along some axis, and moving both leaves them colliding.
    rest = <object>operand.layout
    while rest.ndim:
        if share_bytes(rest[:1], rest[1:]):
            raise InvalidArgumentError(
                f"items of {name.decode()} overlap each other: it has shape "
                f"{(<object>operand.layout).shape} and strides {(<object>operand.layout).strides}")
        rest = rest[0, ...]
    return 0


cdef int share_bytes(object first, object second) except -1:
    try:
        return np.shares_memory(first, second, max_work=1_000_000)
    except np.exceptions.TooHardError:
        return True
