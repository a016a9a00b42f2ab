from libc.stdint cimport int64_t

from hal.core.backend cimport Backend
from hal.core.buffer cimport Buffer


# The arguments of allocate and wrap, checked.
cdef struct Request:
    int64_t size
    int64_t alignment  # a power of two
    int type_bits  # all that the memory must have; 0 leaves the choice to the device
    int access_bits  # 0 if not given
    int usage_bits
    bint zero
    bint shared


cdef class Allocator:
    cdef readonly Backend device  # set by the back end's constructor

    # A back end makes the buffer, sets its address, size, type_bits, pointer and owner, and returns
    # it. For a wrapped object it also sets access_bits, to all that the object allows.
    cdef Buffer new_buffer(self, const Request* request)
    cdef Buffer wrap_object(self, object source, const Request* request)
