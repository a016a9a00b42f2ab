cimport cython

from hal.core.goal cimport Goal
from hal.core.graph cimport Name, Node
from hal.core.ledger cimport Handle


@cython.final
cdef class Outlook:
    cdef bint hopeful
    cdef dict handles  # by name
    cdef dict signals  # the timepoints that each node signals
    cdef dict promised  # by timeline: the highest value that any node signals
    cdef dict reached  # likewise, of the nodes that finish
    cdef dict awaited  # by timeline: the timepoints not yet reached, highest first
    cdef dict dependents
    cdef dict missing
    cdef list ready
    cdef set finished

    cdef int add_signals(self, Handle handle) except -1
    cdef bint is_pending(self, tuple source) except -1
    cdef int add_node(self, Node* node, tuple earlier, tuple caller) except -1
    cdef tuple await_source(self, tuple source)
    cdef int add_fact(self, tuple fact, list needs) except -1
    cdef int establish(self, tuple fact) except -1

    # A source is (name, is a timepoint, is a gate), and has not happened yet.
    cdef bint will_happen(self, tuple source) except -1
    cdef bint will_run(self, Handle handle) except -1
    # Handles, of the nodes that will settle, will at least run, and will do neither.
    cdef list finishing(self)
    cdef list running(self)
    cdef list stalled(self)


@cython.final
cdef class Blockage:
    cdef Goal goal  # borrowed from the waiter until `end`; critical section

    cdef void end(self) noexcept
    cdef tuple source(self)  # None once the wait is over


cdef dict blocked_calls  # a Blockage by the name of the call's node

cdef tuple key_of(Name name)
cdef tuple source_of(const Goal* goal)
cdef list sources_of(Node* node, bint only_pending)
