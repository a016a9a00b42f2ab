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


cdef inline int axis_of(SlotLayout layout, int64_t stride) noexcept:
    """Return the axis along which a recorded stride other than 0 moves, or -1 if along several."""
    cdef int axis = 0
    while layout.packed[axis] > llabs(stride):
        axis += 1
    return -1 if stride % layout.packed[axis] else axis


cdef int64_t find_split(SlotLayout layout, int64_t extent, int64_t stride) noexcept:
    cdef int axis = axis_of(layout, stride) if stride and extent > 1 else -1
    if axis < 0:
        return 0
    cdef int64_t step = llabs(stride) // layout.packed[axis]
    cdef int64_t turn = layout.extents[axis] // step
    if layout.extents[axis] % step or turn < 2 or extent <= turn or extent % turn:
        return 0
    return turn


cdef bint map_view(SlotLayout layout, Region* region, int ndim, const int64_t* shape,
                   int64_t* strides) noexcept:
    # The lowest and highest position that the view reaches along each axis.
    cdef int64_t lowest[MOST_DIMENSIONS + 2]
    cdef int64_t highest[MOST_DIMENSIONS + 2]
    cdef int64_t step, offset = region.address - slot_address(slot_index(region.address))
    cdef int axis, dimension
    region.address = layout.origin
    for axis in range(layout.ndim):
        lowest[axis] = highest[axis] = offset // layout.packed[axis]
        offset %= layout.packed[axis]
        if axis == layout.ndim - 1:
            highest[axis] += region.itemsize - 1
        region.address += lowest[axis] * layout.strides[axis]
    for dimension in range(ndim):
        if shape[dimension] > 1 and strides[dimension]:
            axis = axis_of(layout, strides[dimension])
            if axis < 0:
                return False
            step = strides[dimension] // layout.packed[axis]
            lowest[axis] += min(step, 0) * (shape[dimension] - 1)
            highest[axis] += max(step, 0) * (shape[dimension] - 1)
            strides[dimension] = step * layout.strides[axis]
    for axis in range(layout.ndim):
        if lowest[axis] < 0 or highest[axis] >= layout.extents[axis]:
            return False
    cover_dimensions(region, ndim, shape, strides)
    return True
