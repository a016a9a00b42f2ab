from libc.stdint cimport int64_t, uint64_t

from hal.native.sync cimport Atomic


# Shared by every thread that works on one run.
cdef struct Context:
    void* pool  # a Pool, whose module builds on this one
    Atomic interrupted  # relaxed; once set, no chunk starts
    # If not NULL, the thread `poller` calls it now and then; true interrupts the run.
    bint (*poll)(Context*) noexcept nogil
    uint64_t poller
    int64_t next_poll  # only the poller touches it


# Does units [begin, end). Anything but 0 stops the loop that called it.
ctypedef int (*Body)(void* argument, int64_t begin, int64_t end) noexcept nogil
ctypedef bint (*Condition)(void* argument) noexcept nogil

# Polls if that is due. Long serial loops call it between steps; parallel loops do so themselves.
cdef bint is_interrupted(Context* context) noexcept nogil
