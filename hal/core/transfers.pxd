from hal.core.draft cimport Draft
from hal.core.memory cimport Memory


cdef int draft_fill(Draft* draft, object dst, object pattern, object offset,
                    object length) except -1
cdef int draft_copy(Draft* draft, object dst, object src, object dst_offset, object src_offset,
                    object length) except -1
# Copies as many bytes as `dst` has.
cdef int draft_read(Draft* draft, object dst, Memory src, object offset) except -1
cdef int draft_update(Draft* draft, object dst, object data, object offset) except -1
cdef int draft_discard(Draft* draft, object dst, object offset, object length) except -1
