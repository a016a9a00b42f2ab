from hal.core.walk cimport Walk


cdef enum Meeting:
    APART
    MET
    NO_MEMORY_TO_TELL

# Whether two operands share a byte. It is exact, and costs by the bytes that they span.
cdef Meeting meeting_of(const Walk* first, const Walk* second) noexcept nogil
