cimport cython

from hal.core.event cimport Event
from hal.core.ledger cimport Ledger
from hal.core.payload cimport Payload
from hal.core.waiting cimport exiting, is_in_earlier_call


cdef enum:  # how a submission is ordered, beyond what its queue's mode says
    AFTER_ALL_EARLIER = 1
    BEFORE_ALL_LATER = 2


# The checked wait and signal lists of one submission.
@cython.final
cdef class Links:
    cdef tuple waits  # without the events of work that was done inside its call
    cdef bint has_waits  # with them
    cdef tuple signals


# Makes every check that does not depend on the work. Returns None for two empty lists.
cdef Links check_links(Ledger ledger, object wait, object signal)
cdef int require_accepting(Ledger ledger) except -1
# `payload` is a Batch, a Call, or with no work to do a plain Payload or None.
cdef Event enqueue(Ledger ledger, Payload payload, Links links, int ordering)


cdef inline bint is_accepting(Ledger ledger) noexcept:
    return not (ledger.closed or ledger.device.closed or exiting and not is_in_earlier_call())
