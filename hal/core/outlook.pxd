cimport cython
from libc.stdint cimport int64_t

from hal.core.goal cimport Goal
from hal.core.graph cimport Line, Name, Node
from hal.core.ledger cimport Handle
from hal.native.sync cimport Atomic


@cython.final
cdef class Outlook:
    cdef bint hopeful
    cdef bint gives_way  # its owner is a call that stops waiting for what cannot finish
    cdef int64_t began
    cdef int64_t blockages  # `lasting_blockages`, at that time
    cdef dict handles  # by name
    cdef list unfinished  # names, as are the next
    cdef list unstarted
    cdef dict cuts  # by line, if some of it was left out: the last sequence number taken
    cdef list dams  # for each cut, the names of nodes before it that all the rest must follow
    cdef dict seated  # by line: the names of the calls that are running
    cdef dict signals  # the timepoints that each node signals
    cdef set promised  # all of those
    cdef dict reached  # by timeline: the highest value signalled by a node that finishes
    cdef dict awaited  # by timeline: the timepoints not yet reached, highest first
    cdef dict dependents
    cdef dict missing
    cdef list ready
    cdef set finished

    cdef list take_line(self, object ledger, int64_t depth)
    cdef int add_signals(self, Handle handle) except -1
    cdef bint is_pending(self, tuple source) except -1
    cdef int add_node(self, Node* node, tuple earlier, tuple caller) except -1
    cdef list await_blockage(self, tuple name)
    cdef int add_seat(self, Line* line) except -1
    cdef tuple await_source(self, tuple source)
    cdef int add_fact(self, tuple fact, list needs) except -1
    cdef int add_either(self, tuple fact, list needs) except -1  # any one will do
    cdef int establish(self, tuple fact) except -1
    cdef bint left_out_only_stalled(self) except -1

    # A source is (name, is a timepoint, is a gate), and has not happened yet.
    cdef bint will_happen(self, tuple source) except -1
    cdef bint will_run(self, tuple name) except -1
    # Handles, of the nodes that will yet run or show their failure, and of those that will never
    # start.
    cdef list running(self)
    cdef list stalled(self)


@cython.final
cdef class Blockage:
    cdef list sources
    cdef bint is_in_chore  # the waiter is a service thread
    cdef const Goal* goals  # borrowed from the waiter until `end`; critical section
    # Of a wait that stops if its node cannot finish: that node, and what `goals` points to.
    cdef Handle optional
    cdef Goal own_goal

    cdef void end(self) noexcept
    cdef bint is_over(self) noexcept


cdef dict blocked_calls  # a Blockage by the name of the call's node
cdef dict blocked_threads  # a Blockage by the identifier of the thread, which may be in a call
cdef Atomic lasting_blockages  # counts those that went on for a while; relaxed

# Knows all that will run, and costs in proportion to that, not to all that is pending.
cdef Outlook outlook_of_running(tuple caller)
# What will run if the host gives every signal, and `caller` gives way to whatever waits for it.
cdef Outlook outlook_with_signals(tuple caller)
cdef Blockage new_blockage(const Goal* goals, int64_t count)
cdef Blockage optional_blockage(Handle handle)
# Bracket a wait that has no timeout. `caller` is the queued call that this thread is in, or None.
cdef int enter_blockage(Blockage blockage, tuple caller) except -1
cdef int leave_blockage(tuple caller) except -1
cdef tuple key_of(Name name)
cdef tuple source_of(const Goal* goal)
cdef list sources_of(Node* node, bint only_pending)
