cimport cython
from libc.stdint cimport int64_t, uint64_t

from hal.core.gated_calls cimport Holder
from hal.core.payload cimport Payload
from hal.runtime.service cimport Chore


@cython.final
cdef class Call(Payload):
    cdef Holder holder
    cdef object weak_closure  # None unless it was queued behind a gate
    cdef int64_t reservation  # of a service thread
    cdef uint64_t signal_mask
    cdef list outcome  # shared with the event


cdef Call new_call(object function, tuple arguments)
cdef int hold_behind(Call call, list gates) except -1  # before the call is queued
cdef void run_call(Chore* chore) noexcept
cdef void release_call(Chore* chore) noexcept
