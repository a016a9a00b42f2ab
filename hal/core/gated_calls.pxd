cimport cython
from libc.stdint cimport int64_t

from hal.native.sync cimport Atomic


# What a queued call needs in order to run.
@cython.final
cdef class Closure:
    cdef object function
    cdef tuple arguments
    cdef object context
    cdef object __weakref__


# Has a call's closure once no gate is left to hold it.
@cython.final
cdef class Holder:
    cdef Atomic shut_gates  # sequentially consistent
    cdef Closure closure  # critical section

    cdef int open_gate(self, Closure closure) except -1
    cdef Closure get(self)


# Part of a user event or semaphore. Its critical section guards it.
@cython.final
cdef class GatedCalls:
    cdef int64_t released_through  # nothing is held for this value or a lower one
    cdef list held  # a heap of (value, id of the holder, holder, closure), or None
    cdef object __weakref__

    cdef bint is_held(self, int64_t value) noexcept
    # Keeps the closure, and adds to the holder's `shut_gates`, unless `value` has been released.
    cdef int hold(self, Holder holder, Closure closure, int64_t value) except -1
    # Puts closures back. Call it before anything can let the calls that wait for `value` run.
    cdef int release(self, int64_t value) except -1


# A value of a user event or semaphore that some work cannot start without. A user event's is 1.
@cython.final
cdef class Gate:
    cdef object calls  # a weak reference to the GatedCalls
    cdef int64_t value


cdef Gate new_gate(GatedCalls calls, int64_t value)
