cimport cython
from libc.stdint cimport int64_t

from hal.core.gated_calls cimport GatedCalls
from hal.core.graph cimport Name, Timeline


@cython.final
cdef class Semaphore:
    cdef Timeline* timeline  # this object is one of its signallers
    cdef Name last_queued  # the line that last queued a signal, and its value; critical section
    cdef GatedCalls gated_calls
    cdef object __weakref__


@cython.final
cdef class Timepoint:
    cdef readonly Semaphore semaphore
    cdef readonly int64_t value


cdef Semaphore new_semaphore(object initial)
cdef object error_at(Timeline* timeline, int64_t value)  # once it is reached: collected, or None
