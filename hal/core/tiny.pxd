# Each does the work and returns true, or does nothing and leaves it to a command.
cdef bint copied_tiny(object dst, object src) noexcept
# Converting some values can warn, and so run any Python code. It does that only if it `may_warn`.
cdef bint filled_tiny(object dst, object value, bint may_warn) except -1
cdef bint copied_tiny_blocks(object dst, object src, object dst_index, object src_index) noexcept
