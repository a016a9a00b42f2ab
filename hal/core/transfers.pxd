from hal.core.draft cimport Draft


cdef int draft_fill(Draft* draft, object dst, object pattern, object offset,
                    object length) except -1
cdef int draft_copy(Draft* draft, object dst, object src, object dst_offset, object src_offset,
                    object length) except -1
cdef int draft_update(Draft* draft, object dst, object data, object offset) except -1
cdef int draft_discard(Draft* draft, object dst, object offset, object length) except -1
