cimport cython
from libc.stdint cimport uint64_t

from hal.core.payload cimport Payload
from hal.runtime.service cimport Chore


@cython.final
cdef class Call(Payload):
    cdef object function
    cdef tuple arguments
    cdef object context
    cdef uint64_t signal_mask
    cdef list outcome  # shared with the event


cdef Call new_call(object function, tuple arguments)
cdef void run_call(Chore* chore) noexcept
cdef void release_call(Chore* chore) noexcept
