cimport cython
from libc.stdint cimport int64_t

from hal.core.command cimport Access, Command


# The bytes that some commands touch outside slots: sorted, merged writes, then likewise reads.
@cython.final
cdef class Footprint:
    cdef Access* accesses
    cdef int64_t write_count
    cdef int64_t count

    cdef bint conflicts_with(self, const Access* access) noexcept
    # Shrinks a range to its first and last written byte, or returns false if it has none.
    cdef bint narrow_to_writes(self, Access* access) noexcept


cdef Footprint footprint_of(const Command* commands, int64_t count)
cdef Footprint footprint_of_accesses(const Access* accesses, int64_t count)
cdef Footprint union_of(list pieces)
# Whether a write among them overlaps any other. Sorts them.
cdef bint conflict_among(Access* accesses, int64_t count) noexcept


cdef inline bint conflict(const Access* first, const Access* second) noexcept nogil:
    return ((first.writes or second.writes)
            and first.start < second.end and second.start < first.end)
