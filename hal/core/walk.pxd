# The order in which an elementwise command meets the items of one operand.
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs

from hal.core.command cimport Operation, Region, regions_of, shape_of, strides_of


cdef struct Walk:
    uint64_t address  # of the first item
    uint64_t start  # every item lies in [start, end)
    uint64_t end
    int64_t itemsize
    int ndim  # 0: the items lie side by side
    const int64_t* shape
    const int64_t* strides


cdef inline Walk walk_of(const Operation* operation, int index, uint64_t address) noexcept nogil:
    cdef const Region* region = regions_of(operation) + index
    return Walk(address, address + region.low, address + region.high, region.itemsize,
                operation.ndim, shape_of(operation), strides_of(operation, index))


cdef inline int64_t take_run(const Walk* walk, int* axis, int64_t* stride) noexcept nogil:
    """Join the dimensions below `axis` for as long as they step evenly, and count their items."""
    cdef int64_t extent = 1
    stride[0] = walk.itemsize
    if walk.ndim == 0 and axis[0] == 0:
        axis[0] = -1
        return (walk.end - walk.start) // walk.itemsize
    while axis[0] > 0:
        if walk.shape[axis[0] - 1] != 1:
            if extent == 1:
                stride[0] = walk.strides[axis[0] - 1]
            elif walk.strides[axis[0] - 1] != stride[0] * extent:
                break
            extent *= walk.shape[axis[0] - 1]
        axis[0] -= 1
    return extent


cdef inline bint is_same_walk(const Walk* first, const Walk* second) noexcept nogil:
    """Whether item k of each is the same bytes, for every k."""
    cdef int first_axis = first.ndim, second_axis = second.ndim
    cdef int64_t extent = 0, first_stride, second_stride
    if first.address != second.address or first.itemsize != second.itemsize:
        return False
    while extent != 1:
        extent = take_run(first, &first_axis, &first_stride)
        if extent != take_run(second, &second_axis, &second_stride):
            return False
        if first_stride != second_stride:
            return False
    return True


cdef inline bint is_dense(const Walk* walk) noexcept nogil:
    """Whether the items lie side by side, in rising order."""
    cdef int axis = walk.ndim
    cdef int64_t stride
    take_run(walk, &axis, &stride)
    return axis <= 0 and stride == walk.itemsize


cdef inline int64_t common_period(const Walk* walk, int64_t period) noexcept nogil:
    cdef int64_t stride
    cdef int axis
    for axis in range(walk.ndim):
        stride = llabs(walk.strides[axis]) if walk.shape[axis] > 1 else 0
        while stride:
            period, stride = stride, period % stride
    return period if walk.ndim else 1


cdef inline bint may_overlap(const Walk* first, const Walk* second) noexcept nogil:
    """False only if no byte is in both. It sees through interleaving, as of two columns."""
    if first.start >= second.end or second.start >= first.end:
        return False
    cdef int64_t period = common_period(second, common_period(first, 0))
    if period == 0:
        return True
    cdef int64_t gap = <int64_t>(second.address - first.address) % period
    if gap < 0:
        gap += period
    return gap < first.itemsize or period - gap < second.itemsize


cdef inline bint interferes(const Walk* first, const Walk* second) noexcept nogil:
    """Whether writing item k of one might change an item of the other that is not its item k."""
    return may_overlap(first, second) and not is_same_walk(first, second)
