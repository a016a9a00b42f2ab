"""Interleaved outputs are legal, so this marks the bytes of one and looks for them in the other."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memset


cdef bint mark(char* marks, const Walk* walk, int axis) noexcept nogil:
    """Mark the bytes of the items from `axis` inwards; true if one was marked already."""
    cdef int64_t index
    if axis == walk.ndim:
        if memchr(marks, 1, walk.itemsize) != NULL:
            return True
        memset(marks, 1, walk.itemsize)
        return False
    for index in range(walk.shape[axis]):
        if mark(marks + index * walk.strides[axis], walk, axis + 1):
            return True
    return False


cdef Meeting meeting_of(const Walk* first, const Walk* second) noexcept nogil:
    cdef uint64_t start = min(first.start, second.start)
    cdef char* marks = <char*>calloc(max(first.end, second.end) - start, 1)
    if marks == NULL:
        return NO_MEMORY_TO_TELL
    mark(marks + (first.address - start), first, 0)
    cdef bint met = mark(marks + (second.address - start), second, 0)
    free(marks)
    return MET if met else APART
