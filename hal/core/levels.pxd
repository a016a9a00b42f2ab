cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t

from hal.core.command cimport Access


cdef struct Pending:
    int32_t access_end
    bint can_fail
    bint follows_barrier


# Takes steps in an order in which they may run, and gives each the first level that follows every
# earlier step that it conflicts with.
@cython.final
cdef class Leveler:
    cdef int64_t* levels  # of each step, once finish() has returned
    cdef int64_t level_count
    cdef int64_t settled  # steps of earlier windows
    cdef Pending* pending
    cdef int pending_count
    cdef cnp.ndarray bounds  # the start and the end of each pending access
    cdef uint8_t* writes
    cdef int access_count
    cdef int access_capacity
    cdef bint at_barrier  # set it to put a barrier before the next step

    cdef int add_accesses(self, const Access* accesses, int count) except -1
    # Ends the step that the accesses since the last call belong to. A barrier orders only steps
    # that `can_fail`, against all others: for the rest, byte ranges say everything.
    cdef int end_step(self, bint can_fail) except -1
    cdef int finish(self) except -1


cdef Leveler new_leveler(int64_t most_steps)
# Like realloc, but it raises.
cdef void* resized(void* memory, int64_t size) except NULL
