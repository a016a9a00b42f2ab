"""Interleaved outputs are legal, so this marks the bytes of one and looks for them in the other."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memset

from hal.native.vector cimport LINE
from hal.runtime.context cimport is_interrupted

cdef enum:
    LINES_BETWEEN_POLLS = 4096


cdef bint mark(Context* context, char* marks, const Walk* walk, int axis,
               int64_t* unpolled) noexcept nogil:
    """Mark the bytes of the items from `axis` inwards. True if one was marked, or on Ctrl-C."""
    cdef int64_t index, size = walk.itemsize
    if axis == walk.ndim - 1 and walk.strides[axis] == size:
        size *= walk.shape[axis]
    elif axis < walk.ndim:
        for index in range(walk.shape[axis]):
            if mark(context, marks + index * walk.strides[axis], walk, axis + 1, unpolled):
                return True
        return False
    if memchr(marks, 1, size) != NULL:
        return True
    memset(marks, 1, size)
    unpolled[0] += 1 + size // LINE
    if unpolled[0] < LINES_BETWEEN_POLLS:
        return False
    unpolled[0] = 0
    return is_interrupted(context)


cdef Meeting meeting_of(Context* context, const Walk* first, const Walk* second) noexcept nogil:
    cdef uint64_t start = min(first.start, second.start)
    cdef int64_t unpolled = 0
    cdef char* marks = <char*>calloc(max(first.end, second.end) - start, 1)
    if marks == NULL:
        return NO_MEMORY_TO_TELL
    cdef bint met = (mark(context, marks + (first.address - start), first, 0, &unpolled)
                     or mark(context, marks + (second.address - start), second, 0, &unpolled))
    free(marks)
    return MET if met else APART
