# The native form of queued work. A Node is one submission, a Line is one queue's unsettled nodes in
# order, a Timeline is one semaphore, and an Edge is one thing that a node waits for.
#
# A line's lock guards it and its nodes; a timeline's lock guards it. A thread may take a timeline's
# lock inside a line's, and never holds two of a kind. Atomics are sequentially consistent.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from hal.core.backend cimport Execute
from hal.core.intervals cimport Interval, Intervals
from hal.core.run cimport FaultKind, Pass, Run, WatchedAddress
from hal.native.sync cimport add_seq, Atomic, load_seq
from hal.runtime.inboxes cimport Task
from hal.runtime.lock cimport Lock
from hal.runtime.pool cimport Pool
from hal.runtime.service cimport Chore, Strand


cdef enum:  # EventStatus
    QUEUED
    SUBMITTED
    RUNNING
    COMPLETE
    FAILED

cdef enum Phase:
    WAITING
    STARTED
    FINISHED  # it has run or never will, but earlier nodes may keep it from settling
    SETTLED

cdef enum Work:
    NO_WORK
    COMMANDS
    PYTHON_CALL
    USER_SIGNAL  # finished by the user

cdef enum:
    QUEUED_AT
    SUBMITTED_AT
    STARTED_AT
    ENDED_AT


# Names a node or, with a value, a point on a timeline, without keeping either alive.
cdef struct Name:
    uint64_t owner  # the serial number of the line or timeline
    int64_t position  # the node's sequence number, or the value


cdef struct Edge:
    Edge* next
    Node* target  # owned until the edge has fired
    Node* failure  # owned, between being taken off its source and firing; NULL for success
    Name source
    bint from_timeline
    bint is_gate  # the host may have to act before it fires
    bint implicit  # from the queue's mode, so a collected failure does not travel along it
    bint abandoned  # nothing can signal the timeline any more
    Atomic released  # set before anyone can see that its source has happened


cdef struct Signal:
    Timeline* timeline  # counted as a signaller until the node settles
    Name point
    int64_t overtaken_by  # the timeline's value, if the signal came too late to raise it


# A Python function to call once a node has settled.
cdef struct Listener:
    Chore chore
    Listener* next
    Node* node  # owned
    PyObject* function  # owned
    uint64_t signal_mask
    uint64_t float_mode
    int64_t reservation  # of a service thread


cdef struct Node:
    Task task
    Chore chore
    Atomic references
    Atomic status
    Atomic watchers  # a bit for each bell to ring when it settles
    Line* line  # owned
    Node* previous
    Node* next
    Node* next_retired
    Node* next_signalled
    int64_t sequence
    int64_t epoch  # the collections of failures that came before it was submitted
    Phase phase
    Work work
    bint needs_head  # it starts only after all earlier nodes of its line have settled
    bint holds_back_later
    bint came_during_exit
    int64_t waiting  # edges yet to fire, and one while it is being submitted
    Edge* edges  # those of its wait list
    int64_t edge_count
    Edge* implicit_edges
    int implicit_count
    Edge* successors
    Signal* signals
    int64_t signal_count
    Listener* listeners  # newest first
    Interval* intervals
    int interval_count
    PyObject* payload  # owned until it is retired
    int64_t times[4]
    uint64_t float_mode  # of the thread that queued it

    # Its commands, which the payload owns.
    const Pass* passes
    int64_t pass_count
    int64_t total
    const char* label
    const WatchedAddress* watched
    int64_t watched_count
    int64_t cost  # 0 unless it is known
    Node* companion  # owned: a tiny node that the same task runs next
    Run* run  # owned: kept only if the run failed or has remarks

    # A failure is the first node of a line that it reached. Other nodes blame that one; it blames
    # the failure of another line, or nothing if it is the root. None of this changes once set.
    bint failed
    bint is_failure
    bint poisons  # later work of an ordered line fails until it is collected
    FaultKind fault_kind  # of a root that failed outside a run, as is the next
    const char* why  # static text
    Node* blame  # owned
    Node* root
    Node* next_failure
    Node* next_failed
    Atomic collected_in  # the epoch that its collection began; 0 before
    Atomic needs_telling  # of a root: it has cost some work, and nobody has been told
    Atomic was_told
    Atomic has_report  # of a failure: Python holds its exception, and must be told when it goes


cdef struct Line:
    Atomic references
    Atomic length
    Atomic payloads  # of its nodes, not yet dropped
    Atomic stuck_payloads  # as many as were left when someone gave up waiting for that
    Atomic blocked  # it has failures or a barrier, so nothing may bypass the graph
    uint64_t serial
    Pool* pool  # held; NULL for a user event's line
    Execute execute
    void* state
    bint ordered
    bint profiled
    Node* head  # each node in the list is owned by it
    Node* tail
    int64_t last_sequence
    int64_t indexed_through  # the nodes up to this one have their ranges in `intervals`
    Intervals intervals
    Node* barrier  # owned: the last node that holds back later ones
    Node* failures  # owned, oldest first
    Node* last_failure
    int64_t failure_count
    int64_t failures_kept  # by the last pruning
    Strand calls
    Strand callbacks


cdef struct Awaited:
    int64_t value
    Edge* edge


cdef struct Timeline:
    Atomic signallers  # the Semaphore and each unsettled node that signals it; they own it
    Atomic value
    Atomic failure  # an owned Node
    Atomic watchers
    uint64_t serial
    Awaited* awaited  # a heap, lowest value first
    int64_t awaited_count
    int64_t awaited_capacity


cdef Atomic busy_lines  # of queues
# Not 0 while bytes that failed commands were to write may have to be reported. It rises before
# `busy_lines` falls.
cdef Atomic lost_write_count
cdef Atomic open_gates  # edges that are gates and have not fired
cdef Atomic epoch  # counts the collections of failures
cdef Atomic listeners_in_transit  # agendas with listeners that the service has yet to be given
cdef Chore sweep  # retires what has settled

cdef Lock* lock_of(const Line* line) noexcept nogil
cdef Lock* timeline_lock(const Timeline* timeline) noexcept nogil
cdef uint64_t new_serial() noexcept nogil
cdef void* allocate_zeroed(size_t size) except NULL
cdef Line* new_line(Pool* pool) except NULL
cdef void release_line(Line* line) noexcept nogil
cdef Node* new_node(Line* line, Work work, int64_t edge_count, int64_t signal_count) except NULL
cdef void release_node(Node* node) noexcept nogil  # never under a lock; NULL is ignored

# Settled nodes whose references only Python can drop. The list owns each.
cdef bint push_retired(Node* node) noexcept nogil  # true if a sweep must be asked for
cdef void ask_for_sweep() noexcept nogil
cdef void begin_sweep() noexcept nogil  # what is pushed from now on asks for another
cdef Node* take_retired() noexcept nogil

# Failed nodes with commands, whose writes have yet to be noted as lost. The list owns each, and
# each adds 1 to `lost_write_count`.
cdef void push_failed(Node* node) noexcept nogil
cdef Node* take_failed() noexcept nogil

# Each thread sleeps on one of 64 bells, so a set of sleepers is a word.
cdef Atomic* bell_at(int index) noexcept nogil
cdef void ring(uint64_t chosen) noexcept nogil


cdef inline Node* hold_node(Node* node) noexcept nogil:
    if node != NULL:
        add_seq(&node.references, 1)
    return node


cdef inline bint is_settled(const Node* node) noexcept nogil:
    return load_seq(&node.status) >= COMPLETE


cdef inline Node* failure_of(Node* node) noexcept nogil:
    return node if node.is_failure else node.blame


cdef inline bint settles_in_turn(const Node* node) noexcept nogil:
    """Whether it settles only after all earlier nodes of its line. Needs the line's lock."""
    return node.needs_head or node.line.ordered and (node.failed or node.signal_count)


cdef inline Name name_of_node(const Node* node) noexcept nogil:
    return Name(node.line.serial, node.sequence)


cdef inline bint is_reached(const Timeline* timeline, int64_t value) noexcept nogil:
    """Whether a wait for `value` is over, by a signal or by a failure."""
    return load_seq(&timeline.value) >= value or load_seq(&timeline.failure) != 0
