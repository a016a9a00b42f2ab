"""Finds the strides that a view of a packed slot has on a binding that is not packed."""
cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdlib cimport llabs

from hal.core.command cimport cover_dimensions, MOST_DIMENSIONS, slot_address, slot_index
from hal.runtime.dimensions cimport merge_dimensions


@cython.final
cdef class SlotLayout:
    """The axes of one binding or temporary."""

    def __dealloc__(self):
        PyMem_Free(self.extents)


cdef SlotLayout new_slot_layout(uint64_t origin, int ndim, const int64_t* shape,
                                const int64_t* strides, int64_t itemsize):
    cdef SlotLayout layout = SlotLayout.__new__(SlotLayout)
    cdef int axis, room = ndim + 1
    cdef int64_t size = 1
    layout.extents = <int64_t*>PyMem_Malloc(3 * room * sizeof(int64_t))
    if layout.extents == NULL:
        raise MemoryError()
    layout.origin, layout.packed = origin, layout.extents + room
    layout.strides = layout.packed + room
    for axis in range(ndim):
        layout.extents[axis], layout.strides[axis] = shape[axis], strides[axis]
    ndim = merge_dimensions(ndim, layout.extents, layout.strides, 1, room)
    if ndim and layout.strides[ndim - 1] == itemsize:
        ndim -= 1
        itemsize *= layout.extents[ndim]
    layout.ndim, layout.extents[ndim], layout.strides[ndim] = ndim + 1, itemsize, 1
    for axis in reversed(range(layout.ndim)):
        layout.packed[axis] = size
        size *= layout.extents[axis]
    return layout


cdef int64_t find_split(SlotLayout layout, int64_t extent, int64_t stride) noexcept:
    if stride == 0 or extent <= 1:
        return 0
    cdef int axis = 0
    while layout.packed[axis] > llabs(stride):
        axis += 1
    cdef int64_t step = llabs(stride) // layout.packed[axis]
    cdef int64_t turn = layout.extents[axis] // step
    if stride % layout.packed[axis] or layout.extents[axis] % step:
        return 0
    return turn if 2 <= turn < extent and extent % turn == 0 else 0


cdef inline int64_t position_at(SlotLayout layout, int64_t offset, int axis) noexcept:
    return offset // layout.packed[axis] % layout.extents[axis]


cdef bint map_view(SlotLayout layout, Region* region, int ndim, const int64_t* shape,
                   int64_t* strides) noexcept:
    """A dimension moves along each axis as it does from its first item to its second."""
    cdef int64_t recorded[MOST_DIMENSIONS + 1]
    cdef int64_t offset = region.address - slot_address(slot_index(region.address))
    cdef int64_t first, step, lowest, highest
    cdef int axis, dimension
    for dimension in range(ndim):
        recorded[dimension] = strides[dimension] if shape[dimension] > 1 else 0
        if recorded[dimension]:
            strides[dimension] = 0
    region.address = layout.origin
    for axis in range(layout.ndim):
        first = lowest = highest = position_at(layout, offset, axis)
        region.address += first * layout.strides[axis]
        if axis == layout.ndim - 1:
            highest += region.itemsize - 1
        for dimension in range(ndim):
            step = position_at(layout, offset + recorded[dimension], axis) - first
            lowest += min(step, 0) * (shape[dimension] - 1)
            highest += max(step, 0) * (shape[dimension] - 1)
            strides[dimension] += step * layout.strides[axis]
        if lowest < 0 or highest >= layout.extents[axis]:
            return False
    cover_dimensions(region, ndim, shape, strides)
    return True
