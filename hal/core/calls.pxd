cimport cython
from libc.stdint cimport int64_t, uint64_t

from hal.core.gated_calls cimport Gate
from hal.core.payload cimport Payload
from hal.runtime.service cimport Chore


@cython.final
cdef class Call(Payload):
    cdef list holder  # has its Closure, unless a GatedCalls has that
    cdef object weak_closure  # None unless one ever had it
    cdef int64_t reservation  # of a service thread
    cdef uint64_t signal_mask
    cdef list outcome  # shared with the event


cdef Call new_call(object function, tuple arguments)
cdef int hold_behind(Call call, Gate gate) except -1  # before the call is queued
cdef void run_call(Chore* chore) noexcept
cdef void release_call(Chore* chore) noexcept
