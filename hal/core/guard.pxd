from libc.stdint cimport int64_t

from hal.core.command cimport Access
from hal.core.graph cimport busy_lines, lost_write_count
from hal.native.sync cimport load_acquire


# Waits for the queued work that conflicts with these accesses, except work that only this thread
# can let run. If they read bytes that failed work did not write, and nobody has collected that
# failure, raises it. `writes_read` says that the accesses that write may read too.
cdef int wait_for_conflicts(const Access* accesses, int64_t count, bint writes_read) except -1
# The same for one read, but it waits for no signal. Returns false if work that does is left.
cdef bint wait_unless_gated(const Access* read) except -1
# Waits until each node has run, or turns out to need a signal or the caller. `awaited` has Handles
# from `first_outlook`, and is emptied.
cdef int wait_until_run(object first_outlook, list awaited) except -1


cdef inline bint is_work_pending() noexcept:
    return load_acquire(&busy_lines) != 0


cdef inline bint may_conflict() noexcept:
    """Whether `wait_for_conflicts` could have anything to do."""
    return is_work_pending() or load_acquire(&lost_write_count) != 0
