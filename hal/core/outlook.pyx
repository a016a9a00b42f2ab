"""A snapshot of all unsettled work, and which of it can finish if the host does nothing more."""
cimport cython
from libc.stdint cimport int64_t

from hal.core.goal cimport is_met
from hal.core.graph cimport Edge, lock_of, name_of_node, SETTLED, STARTED, USER_SIGNAL, WAITING
from hal.core.ledger cimport Ledger, ledgers
from hal.native.sync cimport load_acquire
from hal.runtime.lock cimport lock, unlock

blocked_calls = {}


@cython.final
cdef class Blockage:
    """The one thing that a running call is waiting for inside hal."""

    cdef void end(self) noexcept:
        with cython.critical_section(self):
            self.goal = Goal(NULL, NULL, 0)

    cdef tuple source(self):
        with cython.critical_section(self):
            return None if is_met(&self.goal) else source_of(&self.goal)


cdef tuple key_of(Name name):
    return (name.owner, name.position)


cdef tuple source_of(const Goal* goal):
    # Read before any allocation, which may let the waiter run and leave.
    cdef bint is_timepoint = goal.node == NULL
    cdef bint is_gate = is_timepoint or goal.node.work == USER_SIGNAL
    cdef Name name = (Name(goal.timeline.serial, goal.value) if is_timepoint
                      else name_of_node(goal.node))
    return key_of(name), is_timepoint, is_gate


cdef list sources_of(Node* node, bint only_pending):
    """Return (name, is a timepoint, is a gate) for the edges of a node."""
    cdef int64_t index
    cdef Edge* edge
    cdef list sources = []
    for index in range(node.edge_count + node.implicit_count):
        edge = (node.edges + index if index < node.edge_count
                else node.implicit_edges + index - node.edge_count)
        if not (only_pending and load_acquire(&edge.released)):
            sources.append((key_of(edge.source), edge.from_timeline, edge.is_gate))
    return sources


@cython.final
cdef class Outlook:
    """Plays the work forward. A fact is the name of a node that settles; ("through", name) for it
    and all before it; or ("ran", name) for one that may have to wait to settle.

    `caller` names a call that is taken never to end. If `hopeful`, the host is taken to give every
    signal that no queued work is to give.
    """

    def __cinit__(self, caller, bint hopeful):
        cdef Handle handle
        cdef Ledger ledger
        self.hopeful = hopeful
        self.handles, self.dependents, self.missing, self.ready = {}, {}, {}, []
        self.signals, self.promised, self.reached, self.awaited = {}, {}, {}, {}
        self.finished = set()
        # Edges are read only after every line, so that none waits for a node that was missed.
        lines = [ledger.unsettled(0) for ledger in list(ledgers.values())]
        for handles in lines:
            for handle in handles:
                self.add_signals(handle)
        for handles in lines:
            earlier = None
            for handle in handles:
                self.add_node(handle.node, earlier, caller)
                earlier = ("through", key_of(name_of_node(handle.node)))
        for points in self.awaited.values():
            points.sort(reverse=True)
        while self.ready:
            self.establish(self.ready.pop())

    cdef int add_signals(self, Handle handle) except -1:
        cdef int64_t index
        name = key_of(name_of_node(handle.node))
        self.handles[name] = handle
        self.signals[name] = [key_of(handle.node.signals[index].point)
                              for index in range(handle.node.signal_count)]
        for timeline, value in self.signals[name]:
            self.promised[timeline] = max(self.promised.get(timeline, 0), value)
        return 0

    cdef bint is_pending(self, tuple source) except -1:
        """Whether a (name, is a timepoint, is a gate) depends on anything in the snapshot."""
        name, is_timepoint, is_gate = source
        if is_timepoint:
            return not self.hopeful or self.promised.get(name[0], 0) >= name[1]
        return not self.hopeful if is_gate else name in self.handles

    cdef int add_node(self, Node* node, tuple earlier, tuple caller) except -1:
        name = key_of(name_of_node(node))
        cdef list needs = []
        lock(lock_of(node.line))
        phase, failed = node.phase, node.failed
        unlock(lock_of(node.line))
        if phase == WAITING:
            needs = [self.await_source(source) for source in sources_of(node, True)
                     if self.is_pending(source)]
        elif phase == STARTED and name == caller:
            needs = ["never"]
        elif phase == STARTED:
            blockage = blocked_calls.get(name)
            source = None if blockage is None else (<Blockage>blockage).source()
            if source is not None and self.is_pending(source):
                needs = [self.await_source(source)]
        if earlier is not None and phase == WAITING and node.needs_head:
            needs.append(earlier)
        if earlier is not None and phase != SETTLED and node.line.ordered and (
                failed or node.signal_count):
            self.add_fact(("ran", name), needs)
            needs = [("ran", name), earlier]
        self.add_fact(name, needs)
        return self.add_fact(("through", name), [name] if earlier is None else [name, earlier])

    cdef tuple await_source(self, tuple source):
        name = source[0]
        if source[1]:
            self.awaited.setdefault(name[0], []).append(name)
        return name

    cdef int add_fact(self, tuple fact, list needs) except -1:
        self.missing[fact] = len(needs)
        for need in needs:
            self.dependents.setdefault(need, []).append(fact)
        if not needs:
            self.ready.append(fact)
        return 0

    cdef int establish(self, tuple fact) except -1:
        self.finished.add(fact)
        for dependent in self.dependents.pop(fact, ()):
            self.missing[dependent] -= 1
            if self.missing[dependent] == 0:
                self.ready.append(dependent)
        for timeline, value in self.signals.get(fact, ()):
            self.reached[timeline] = max(self.reached.get(timeline, 0), value)
            points = self.awaited.get(timeline, [])
            while points and points[-1][1] <= value:
                self.ready.append(points.pop())
        return 0

    cdef bint will_happen(self, tuple source) except -1:
        if not self.is_pending(source):
            return True
        name = source[0]
        return self.reached.get(name[0], 0) >= name[1] if source[1] else name in self.finished

    cdef list finishing(self):
        return [handle for name, handle in self.handles.items() if name in self.finished]

    cdef bint will_run(self, Handle handle) except -1:
        name = key_of(name_of_node(handle.node))
        return name in self.finished or ("ran", name) in self.finished

    cdef list running(self):
        return [handle for handle in self.handles.values() if self.will_run(handle)]

    cdef list stalled(self):
        return [handle for handle in self.handles.values() if not self.will_run(handle)]
