from libc.stdint cimport int64_t

from hal.core.memory cimport Memory


cdef class Buffer(Memory):
    cdef readonly object allocator
    cdef char* pointer  # where the host sees it; meaningful only if HOST_VISIBLE
    cdef object __weakref__

    # An empty object of this class, which subspan() fills in. Its `owner` keeps the bytes alive.
    cdef Buffer new_span(self)
    # Called only for memory that is not HOST_COHERENT.
    cdef int flush_range(self, int64_t offset, int64_t length) except -1
    cdef int invalidate_range(self, int64_t offset, int64_t length) except -1
