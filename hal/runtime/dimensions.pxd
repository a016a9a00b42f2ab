# Simplifies a loop nest over any number of operands, in place. Dimensions run from the outermost
# to the innermost, and operand k's byte strides start at strides[k * pitch].
from libc.stdint cimport int64_t
from libc.stdlib cimport llabs


cdef inline void order_dimensions(int ndim, int64_t* shape, int64_t* strides, int operand_count,
                                  int pitch) noexcept nogil:
    """Sort the dimensions so that operand 0's strides fall in magnitude. Ties keep their order."""
    cdef int last, axis, operand
    cdef int64_t* row
    for last in range(1, ndim):
        axis = last
        while axis > 0 and llabs(strides[axis - 1]) < llabs(strides[axis]):
            shape[axis - 1], shape[axis] = shape[axis], shape[axis - 1]
            for operand in range(operand_count):
                row = strides + operand * pitch
                row[axis - 1], row[axis] = row[axis], row[axis - 1]
            axis -= 1


cdef inline void face_forward(int ndim, const int64_t* shape, int64_t* strides, int operand_count,
                              int pitch, char** starts) noexcept nogil:
    """Reverse each dimension in which operand 0 runs backwards, moving every operand's start."""
    cdef int axis, operand
    cdef int64_t* stride
    for axis in range(ndim):
        if strides[axis] < 0:
            for operand in range(operand_count):
                stride = strides + operand * pitch + axis
                starts[operand] += stride[0] * (shape[axis] - 1)
                stride[0] = -stride[0]


cdef inline int merge_dimensions(int ndim, int64_t* shape, int64_t* strides, int operand_count,
                                 int pitch) noexcept nogil:
    """Drop dimensions of one item and join neighbours that every operand steps through evenly.

    Returns how many are left, 0 for a single item. The items keep their order.
    """
    cdef int axis, operand, kept = 0
    cdef bint joins
    for axis in range(ndim):
        if shape[axis] == 1:
            continue
        joins = kept > 0
        operand = 0
        while joins and operand < operand_count:
            joins = (strides[operand * pitch + kept - 1]
                     == strides[operand * pitch + axis] * shape[axis])
            operand += 1
        if joins:
            shape[kept - 1] *= shape[axis]
        else:
            shape[kept] = shape[axis]
            kept += 1
        for operand in range(operand_count):
            strides[operand * pitch + kept - 1] = strides[operand * pitch + axis]
    return kept
