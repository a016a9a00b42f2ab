"""The Python side of one submission."""
cimport cython
from libc.stdint cimport int64_t

cdef enum:
    # The reads, and the writes, of one submission are tracked as at most this many ranges. More
    # would find more overlap between scattered submissions, and make each dearer to submit.
    MOST_RANGES = 32


cdef int cover(Access* covers, const Access* ranges, int64_t count) noexcept:
    cdef int index, kept = min(count, <int64_t>MOST_RANGES)
    for index in range(kept):
        covers[index] = ranges[count * index // kept]
        covers[index].end = ranges[count * (index + 1) // kept - 1].end
    return kept


# Only a node holds one for long, and the collector cannot see through nodes anyway.
@cython.no_gc
cdef class Payload:
    """What a submission keeps alive."""

    cdef Footprint footprint(self):
        return self.known_footprint

    cdef int outline(self, Access* ranges) except -1:
        cdef Footprint whole = self.footprint()
        if whole is None:
            return 0
        cdef int written = cover(ranges, whole.accesses, whole.write_count)
        return written + cover(ranges + written, whole.accesses + whole.write_count,
                               whole.count - whole.write_count)

    cdef str describe(self):
        return "mapping"

    cdef list owners(self):
        return []


cdef bytes to_c_text(str text):
    return text.replace("\0", "\ufffd").encode(errors="replace")
