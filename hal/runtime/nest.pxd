# The loop nest of a copy between two strided layouts.
from libc.stdint cimport int64_t

from hal.runtime.dimensions cimport face_forward, merge_dimensions, order_dimensions
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE


cdef enum:
    MOST_AXES = 66  # NumPy's 64, and the two that tiling adds


# Arrays of two are by side. No axis is empty.
cdef struct Nest:
    char* starts[2]
    int64_t itemsize
    int ndim
    int64_t shape[MOST_AXES]
    int64_t strides[2][MOST_AXES]


cdef struct Axis:
    int64_t extent
    int64_t strides[2]


# A position in a nest.
cdef struct Cursor:
    int64_t offsets[2]
    int64_t index[MOST_AXES]


cdef inline void open_nest(Nest* nest, char* dst, const char* src, int64_t itemsize) noexcept nogil:
    nest.starts[DST_SIDE] = dst
    nest.starts[SRC_SIDE] = <char*>src
    nest.itemsize = itemsize
    nest.ndim = 0


cdef inline void push_axis(Nest* nest, int64_t extent, int64_t dst_stride,
                           int64_t src_stride) noexcept nogil:
    """Add an innermost axis."""
    nest.shape[nest.ndim] = extent
    nest.strides[DST_SIDE][nest.ndim] = dst_stride
    nest.strides[SRC_SIDE][nest.ndim] = src_stride
    nest.ndim += 1


cdef inline void push_axes(Nest* nest, int ndim, const int64_t* shape, const int64_t* dst_strides,
                           const int64_t* src_strides) noexcept nogil:
    cdef int axis
    for axis in range(ndim):
        if shape[axis] != 1:
            push_axis(nest, shape[axis], dst_strides[axis], src_strides[axis])


cdef inline Axis take_axis(Nest* nest, int axis) noexcept nogil:
    """Remove an axis and return it; for -1, return an axis of one item."""
    cdef Axis taken
    cdef int later
    taken.extent, taken.strides[DST_SIDE], taken.strides[SRC_SIDE] = 1, 0, 0
    if axis >= 0:
        taken.extent = nest.shape[axis]
        taken.strides[DST_SIDE] = nest.strides[DST_SIDE][axis]
        taken.strides[SRC_SIDE] = nest.strides[SRC_SIDE][axis]
        later, nest.ndim = nest.ndim, axis
        for axis in range(axis + 1, later):
            push_axis(nest, nest.shape[axis], nest.strides[DST_SIDE][axis],
                      nest.strides[SRC_SIDE][axis])
    return taken


cdef inline int64_t count_items(const Nest* nest) noexcept nogil:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(nest.ndim):
        count *= nest.shape[axis]
    return count


cdef inline void arrange_axes(Nest* nest) noexcept nogil:
    """Put the axes in the destination's order, forwards, and merge them."""
    face_forward(nest.ndim, nest.shape, nest.strides[0], 2, MOST_AXES, nest.starts)
    if nest.ndim > 1:
        order_dimensions(nest.ndim, nest.shape, nest.strides[0], 2, MOST_AXES)
        nest.ndim = merge_dimensions(nest.ndim, nest.shape, nest.strides[0], 2, MOST_AXES)


cdef inline void simplify(Nest* nest) noexcept nogil:
    """Arrange the axes, and make one item of each run that is contiguous on both sides."""
    arrange_axes(nest)
    cdef int last = nest.ndim - 1
    if (last >= 0 and nest.strides[DST_SIDE][last] == nest.itemsize
            and nest.strides[SRC_SIDE][last] == nest.itemsize):
        nest.itemsize *= nest.shape[last]
        nest.ndim = last


cdef inline void seek(Cursor* cursor, const Nest* nest, int64_t position) noexcept nogil:
    cdef int axis
    cursor.offsets[DST_SIDE] = cursor.offsets[SRC_SIDE] = 0
    for axis in range(nest.ndim - 1, -1, -1):
        cursor.index[axis] = 0
        if position:
            cursor.index[axis] = position % nest.shape[axis]
            position //= nest.shape[axis]
            cursor.offsets[DST_SIDE] += cursor.index[axis] * nest.strides[DST_SIDE][axis]
            cursor.offsets[SRC_SIDE] += cursor.index[axis] * nest.strides[SRC_SIDE][axis]


cdef inline void advance(Cursor* cursor, const Nest* nest) noexcept nogil:
    cdef int axis
    for axis in range(nest.ndim - 1, -1, -1):
        if cursor.index[axis] + 1 < nest.shape[axis]:
            cursor.index[axis] += 1
            cursor.offsets[DST_SIDE] += nest.strides[DST_SIDE][axis]
            cursor.offsets[SRC_SIDE] += nest.strides[SRC_SIDE][axis]
            return
        cursor.offsets[DST_SIDE] -= cursor.index[axis] * nest.strides[DST_SIDE][axis]
        cursor.offsets[SRC_SIDE] -= cursor.index[axis] * nest.strides[SRC_SIDE][axis]
        cursor.index[axis] = 0
