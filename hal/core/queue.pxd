cimport cython

from hal.core.backend cimport Backend
from hal.core.ledger cimport Ledger


@cython.final
cdef class Queue:
    cdef Ledger ledger
    cdef readonly object mode
    cdef readonly str label
    cdef bint may_bypass  # brief work may run inside the call with no node
    cdef object history  # of a profiling queue: its latest (event, description)
    cdef object __weakref__


cdef Queue new_queue(Backend device, object mode, bint profile, object label)
