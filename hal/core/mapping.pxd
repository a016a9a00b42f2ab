cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from hal.core.command cimport Access
from hal.core.memory cimport Memory


# Memory that the host may be able to see.
cdef class Mappable(Memory):
    cdef char* pointer  # where the host sees it; meaningful only if HOST_VISIBLE

    # Called only for memory that is not HOST_COHERENT.
    cdef int flush_range(self, int64_t offset, int64_t length) except -1
    cdef int invalidate_range(self, int64_t offset, int64_t length) except -1


@cython.final
cdef class Mapping:
    cdef Mappable memory
    cdef int64_t offset
    cdef readonly int64_t size
    cdef int access_bits
    cdef bint is_open  # changes under the object's critical section
    cdef Access bytes_used

    cdef bint close(self) except -1  # false if it was closed already


# The ranges of the open SCOPED mappings, as (start, end, writes) by the id of each.
cdef dict scoped_ranges

# Checks the request and opens the mapping, but does not wait for work or touch the bytes.
cdef Mapping open_mapping(Mappable memory, object access, object offset, object length, object mode)
cdef bint needs_preparing(Mapping mapping) noexcept
cpdef prepare(Mapping mapping)
cpdef publish(Mapping mapping)
cdef int require_mappable(Mappable memory, int access) except -1
cdef int export_bytes(Py_buffer* view, object exporter, char* data, int64_t size, int access,
                      int flags) except -1
cdef cnp.ndarray array_over(object owner, char* data, int64_t size, int access, object dtype,
                            object shape)
# Returns `shape`, or if that is None one axis, for a typed view of `size` bytes.
cdef tuple fit_shape(int64_t size, cnp.dtype dtype, object shape)
