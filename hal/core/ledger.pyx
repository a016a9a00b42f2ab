"""Which queues have work, and what that work is."""
cimport cython
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport free

from hal.core.agenda cimport Agenda, empty_agenda
from hal.core.command cimport Access, MOST_REGIONS
from hal.core.graph cimport (
    allocate_zeroed, hold_node, lock_of, release_line, release_node, SETTLED,
)
from hal.core.schedule cimport carry_out, tidy
from hal.native.sync cimport load_seq
from hal.runtime.lock cimport lock, unlock

ledgers = {}
cdef set orphans = set()


# Some of a line's failures or unsettled nodes.
cdef struct Choice:
    bint failures
    int64_t after  # a sequence number
    int64_t most


cdef class Handle:
    """A reference to one submission."""

    def __dealloc__(self):
        release_node(self.node)

    cdef Payload payload(self):
        cdef Payload payload = None
        lock(lock_of(self.node.line))
        if self.node.phase != SETTLED and self.node.payload != NULL:
            payload = <Payload>self.node.payload
        unlock(lock_of(self.node.line))
        return payload


cdef Handle handle_of(Node* node):
    cdef Handle handle
    try:
        handle = Handle.__new__(Handle)
    except MemoryError:
        release_node(node)
        raise
    handle.node = node
    return handle


@cython.final
@cython.freelist(32)
cdef class Ledger:
    """The unsettled work of one queue."""

    def __dealloc__(self):
        cdef Node* failure
        if self.line == NULL:
            return
        # The line is empty, so no other thread looks at these, and they would keep it alive.
        release_node(self.line.barrier)
        while self.line.failures != NULL:
            failure = self.line.failures
            self.line.failures = failure.next_failure
            release_node(failure)
        release_line(self.line)

    cdef list unsettled(self, long long after):
        return list_nodes(self.line, Choice(False, after, INT64_MAX))

    cdef list first_unsettled(self, long long most):
        return list_nodes(self.line, Choice(False, 0, most))

    cdef list failures(self):
        return list_nodes(self.line, Choice(True, 0, INT64_MAX))

    cdef Handle first_uncollected(self):
        cdef Agenda agenda = empty_agenda()
        if not load_seq(&self.line.blocked):
            return None
        lock(lock_of(self.line))
        tidy(self.line, &agenda)
        cdef Node* failure = self.line.failures
        while failure != NULL and load_seq(&failure.collected_in):
            failure = failure.next_failure
        hold_node(failure)
        unlock(lock_of(self.line))
        carry_out(&agenda)
        return None if failure == NULL else handle_of(failure)

    cdef Handle last_unsettled(self, long long through):
        lock(lock_of(self.line))
        cdef Node* node = self.line.tail
        if node != NULL and self.line.head.sequence > through:
            node = NULL
        while node != NULL and node.sequence > through:
            node = node.previous
        hold_node(node)
        unlock(lock_of(self.line))
        return None if node == NULL else handle_of(node)


cdef Node* first_chosen(Line* line, Choice choice) noexcept:
    if choice.failures:
        return line.failures
    if choice.after == 0:
        return line.head
    cdef Node* first = NULL
    cdef Node* node = line.tail
    while node != NULL and node.sequence > choice.after:
        first, node = node, node.previous
    return first


cdef int64_t copy_nodes(Line* line, Choice choice, Node** nodes, int64_t room) noexcept:
    """Count the nodes and, if there is room for them all, store a reference to each."""
    cdef int64_t index, count = 0
    lock(lock_of(line))
    cdef Node* node = first_chosen(line, choice)
    while node != NULL and count < choice.most:
        if count < room:
            nodes[count] = node
        count += 1
        node = node.next_failure if choice.failures else node.next
    for index in range(count if count <= room else 0):
        hold_node(nodes[index])
    unlock(lock_of(line))
    return count


cdef list list_nodes(Line* line, Choice choice):
    cdef Node** nodes = NULL
    cdef int64_t room = 0, count = copy_nodes(line, choice, NULL, 0)
    cdef list handles = []
    while count > room:
        free(nodes)
        room = 2 * count
        nodes = <Node**>allocate_zeroed(room * sizeof(Node*))
        count = copy_nodes(line, choice, nodes, room)
    try:
        while count:
            count -= 1
            handles.append(handle_of(nodes[count]))
    finally:
        while count:
            count -= 1
            release_node(nodes[count])
        free(nodes)
    handles.reverse()
    return handles


cdef int list_ledger(Ledger ledger) except -1:
    ledgers[ledger.line.serial] = ledger
    ledger.is_listed = True
    return 0


cdef int unlist_if_idle(Ledger ledger) except -1:
    if ledger.last_unsettled(INT64_MAX) is None:
        orphans.discard(ledger)
        ledgers.pop(ledger.line.serial, None)
    return 0


cdef int orphan_ledger(Ledger ledger) except -1:
    orphans.add(ledger)  # first, so that the sweep after its last node finds it
    return unlist_if_idle(ledger)


cdef int unlist_idle_orphans() except -1:
    for ledger in list(orphans):
        unlist_if_idle(ledger)
    return 0


cdef Interval* new_intervals(Payload payload, Node* node, int* count) except? NULL:
    cdef Access ranges[MOST_REGIONS]
    cdef int index
    count[0] = 0
    cdef int found = 0 if payload is None else payload.outline(ranges)
    if found == 0:
        return NULL
    cdef Interval* intervals = <Interval*>allocate_zeroed(found * sizeof(Interval))
    for index in range(found):
        intervals[index].owner, intervals[index].access = node, ranges[index]
    count[0] = found
    return intervals
