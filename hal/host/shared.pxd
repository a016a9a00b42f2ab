cimport cython

from hal.host.memory cimport Block


cdef struct Segment


# One use of a segment of shared memory.
@cython.final
cdef class SharedBlock:
    cdef Segment* segment  # NULL in an object that no factory made
    cdef Block block
