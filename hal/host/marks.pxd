from hal.core.walk cimport Walk
from hal.runtime.context cimport Context


cdef enum Meeting:
    APART
    MET  # or the run was interrupted, which drops its fault
    NO_MEMORY_TO_TELL

# Whether two operands share a byte. It is exact, and costs by the bytes that they span.
cdef Meeting meeting_of(Context* context, const Walk* first, const Walk* second) noexcept nogil
