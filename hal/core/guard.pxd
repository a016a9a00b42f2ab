from libc.stdint cimport int64_t

from hal.core.command cimport Access
from hal.core.graph cimport busy_lines
from hal.native.sync cimport load_acquire


cdef int wait_for_conflicts(const Access* accesses, int64_t count) except -1
# Waits until each node has run, or turns out to need the caller. `awaited` has Handles from
# `first_outlook`, and is emptied.
cdef int wait_until_run(object first_outlook, list awaited) except -1


cdef inline bint is_work_pending() noexcept:
    return load_acquire(&busy_lines) != 0
