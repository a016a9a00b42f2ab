# Each does the work and returns true, or does nothing and leaves it to a command.
cdef bint copied_tiny(object dst, object src) noexcept
cdef bint filled_tiny(object dst, object value) except -1
cdef bint copied_tiny_blocks(object dst, object src, object dst_index, object src_index) noexcept
