"""A snapshot of all unsettled work, and which of it can finish if the host does nothing more."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX

from hal.core.goal cimport is_met
from hal.core.graph cimport (
    Edge, FINISHED, lock_of, name_of_node, PYTHON_CALL, RUNNING, SETTLED, settles_in_turn, STARTED,
    USER_SIGNAL, WAITING,
)
from hal.core.ledger cimport IN_ORDER, Ledger, ledgers
from hal.native.sync cimport load_acquire, load_relaxed, now, this_thread
from hal.runtime.lock cimport lock, unlock
from hal.runtime.service cimport is_service_thread

blocked_calls = {}
blocked_threads = {}


@cython.final
cdef class Blockage:
    """The things that a thread is waiting for inside hal. Any one of them will do."""

    cdef void end(self) noexcept:
        with cython.critical_section(self):
            self.goals = NULL

    cdef bint is_over(self) noexcept:
        cdef int64_t index
        with cython.critical_section(self):
            for index in range(0 if self.goals == NULL else len(self.sources)):
                if is_met(self.goals + index):
                    return True
            return self.goals == NULL


cdef Blockage new_blockage(const Goal* goals, int64_t count):
    cdef Blockage blockage = Blockage.__new__(Blockage)
    cdef int64_t index
    blockage.sources = [source_of(goals + index) for index in range(count)]
    blockage.goals, blockage.is_in_chore = goals, is_service_thread()
    return blockage


cdef Blockage optional_blockage(Handle handle):
    cdef Goal goal = Goal(handle.node, NULL, 0)
    cdef Blockage blockage = new_blockage(&goal, 1)
    blockage.optional, blockage.own_goal, blockage.goals = handle, goal, &blockage.own_goal
    return blockage


cdef int enter_blockage(Blockage blockage, tuple caller) except -1:
    blocked_threads[this_thread()] = blockage
    if caller is not None:
        blocked_calls[caller] = blockage
    return 0


cdef int leave_blockage(tuple caller) except -1:
    blocked_threads.pop(this_thread(), None)
    blocked_calls.pop(caller, None)
    return 0


cdef tuple key_of(Name name):
    return (name.owner, name.position)


cdef tuple source_of(const Goal* goal):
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
    and all before it; ("ran", name) for one that may have to wait to settle; ("woken", name) for a
    blocked call; or ("seat", line) for room to start one more call.

    `caller` names a call that is taken never to end. If `hopeful`, the host is taken to give every
    signal that no queued work is to give. Only the first `depth` nodes of each line are taken.
    """

    def __cinit__(self, caller, bint hopeful, int64_t depth=INT64_MAX, bint gives_way=False):
        cdef Handle handle
        self.hopeful, self.began, self.blockages = hopeful, now(), load_relaxed(&lasting_blockages)
        self.handles, self.unfinished, self.unstarted, self.cuts, self.dams = {}, [], [], {}, []
        self.signals, self.promised, self.reached, self.awaited = {}, set(), {}, {}
        self.dependents, self.missing, self.ready, self.finished = {}, {}, [], set()
        self.seated, self.gives_way = {}, caller is not None and (gives_way or not hopeful)
        # Edges are read only after every line, so that none waits for a node that was missed.
        lines = [self.take_line(ledger, depth) for ledger in list(ledgers.values())]
        for handles in lines:
            earlier = None
            for handle in handles:
                PyErr_CheckSignals()
                self.add_node(handle.node, earlier, caller)
                earlier = ("through", key_of(name_of_node(handle.node)))
            if handles:
                self.add_seat(handle.node.line)
        for points in self.awaited.values():
            points.sort(reverse=True)
        while self.ready:
            PyErr_CheckSignals()
            self.establish(self.ready.pop())

    cdef list take_line(self, object ledger, int64_t depth):
        cdef list handles = (<Ledger>ledger).first_unsettled(depth)
        cdef Handle handle
        for handle in handles:
            PyErr_CheckSignals()
            self.add_signals(handle)
        if len(handles) == depth:
            self.cuts[handle.node.line.serial] = handle.node.sequence
            self.dams.append([key_of(name_of_node(handle.node)) for handle in handles
                              if (<Ledger>ledger).mode <= IN_ORDER or handle.node.holds_back_later])
        return handles

    cdef int add_signals(self, Handle handle) except -1:
        cdef int64_t index
        name = key_of(name_of_node(handle.node))
        self.handles[name] = handle
        if handle.node.signal_count:
            self.signals[name] = [key_of(handle.node.signals[index].point)
                                  for index in range(handle.node.signal_count)]
            self.promised.update(self.signals[name])
        return 0

    cdef bint is_pending(self, tuple source) except -1:
        """Whether a (name, is a timepoint, is a gate) depends on anything in the snapshot."""
        name, is_timepoint, is_gate = source
        if is_timepoint:
            return not self.hopeful or name in self.promised
        if is_gate:
            return not self.hopeful
        return name in self.handles or name[1] > self.cuts.get(name[0], INT64_MAX)

    cdef int add_node(self, Node* node, tuple earlier, tuple caller) except -1:
        name = key_of(name_of_node(node))
        cdef list needs = []
        lock(lock_of(node.line))
        phase, in_turn = node.phase, settles_in_turn(node)
        is_failing = phase == FINISHED and node.failed  # and that shows only once it settles
        unlock(lock_of(node.line))
        if phase < FINISHED or is_failing:
            self.unfinished.append(name)
        if phase == WAITING:
            self.unstarted.append(name)
            needs = [self.await_source(source) for source in sources_of(node, True)
                     if self.is_pending(source)]
        if phase == STARTED and node.work == PYTHON_CALL and load_acquire(&node.status) >= RUNNING:
            self.seated.setdefault(name[0], []).append(name)
            needs = ["never"] if name == caller else self.await_blockage(name)
        elif phase <= STARTED and node.work == PYTHON_CALL:
            needs.append(("seat", name[0]))
        if earlier is not None and (phase == WAITING and node.needs_head or is_failing and in_turn):
            needs.append(earlier)
        elif earlier is not None and phase != SETTLED and in_turn:
            self.add_fact(("ran", name), needs)
            needs = [("ran", name), earlier]
        elif phase == FINISHED and node.holds_back_later and node.implicit_count:
            barrier = key_of(node.implicit_edges.source)  # which this one stands in for
            needs = [barrier] if barrier in self.handles else []
        self.add_fact(name, needs)
        return self.add_fact(("through", name), [name] if earlier is None else [name, earlier])

    cdef list await_blockage(self, tuple name):
        cdef Blockage blockage = blocked_calls.get(name)
        if blockage is None or blockage.is_over():
            return []
        # An optional wait ends in any case, unless it is in a circle of such waits.
        if blockage.optional is not None and not self.gives_way:
            return []
        for source in blockage.sources:
            if not self.is_pending(source):
                return []
        woken = ("woken", name)
        self.add_either(woken, [self.await_source(source) for source in blockage.sources])
        return [woken]

    cdef int add_seat(self, Line* line) except -1:
        cdef list seated = self.seated.get(line.serial, [])
        if len(seated) < line.calls.width:
            return self.add_fact(("seat", line.serial), [])
        return self.add_either(("seat", line.serial), seated)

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

    cdef int add_either(self, tuple fact, list needs) except -1:
        self.add_fact(fact, needs)
        self.missing[fact] = 1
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

    cdef bint left_out_only_stalled(self) except -1:
        return not any([self.finished.issuperset(names) for names in self.dams])

    cdef bint will_happen(self, tuple source) except -1:
        if not self.is_pending(source):
            return True
        name = source[0]
        return self.reached.get(name[0], 0) >= name[1] if source[1] else name in self.finished

    cdef bint will_run(self, tuple name) except -1:
        return name in self.finished or ("ran", name) in self.finished

    cdef list running(self):
        return [self.handles[name] for name in self.unfinished if self.will_run(name)]

    cdef list stalled(self):
        return [self.handles[name] for name in self.unstarted if not self.will_run(name)]


cdef Outlook outlook_of_running(tuple caller):
    cdef int64_t depth = 4
    cdef Outlook outlook = Outlook(caller, False, depth)
    while not outlook.left_out_only_stalled():
        depth *= 8
        outlook = Outlook(caller, False, depth)
    return outlook


cdef Outlook outlook_with_signals(tuple caller):
    return Outlook(caller, True, INT64_MAX, True)
