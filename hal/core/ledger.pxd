cimport cython

from hal.core.backend cimport Backend
from hal.core.gated_calls cimport Gate
from hal.core.graph cimport Line, Node
from hal.core.intervals cimport Interval
from hal.core.payload cimport Payload


cdef enum:  # QueueMode
    SYNC
    IN_ORDER
    ASYNC_ORDERED
    ASYNC


# A reference to a node.
cdef class Handle:
    cdef Node* node

    cdef Payload payload(self)  # None once it has settled


# A queue's line. It outlives the Queue for as long as there is work.
@cython.final
cdef class Ledger:
    cdef Line* line
    cdef Backend device
    cdef int mode
    cdef bint closed
    cdef bint is_listed
    # The gate of its latest node that has one, and that node's sequence number; critical section.
    cdef Gate gate
    cdef long long gated_sequence

    cdef list unsettled(self, long long after)  # Handles, for the sequence numbers above `after`
    cdef list first_unsettled(self, long long most)  # Handles
    cdef Handle last_unsettled(self, long long through)
    cdef list failures(self)  # Handles
    cdef Handle first_uncollected(self)


# Every ledger that has had work and may have more, by its line's serial number.
cdef dict ledgers

cdef Handle handle_of(Node* node)  # takes over a reference
cdef int list_ledger(Ledger ledger) except -1
cdef int orphan_ledger(Ledger ledger) except -1  # it will get no more work
cdef int unlist_idle_orphans() except -1
# Returns entries that outline a payload's bytes, for a node to own; NULL if there are none.
cdef Interval* new_intervals(Payload payload, Node* node, int* count) except? NULL
