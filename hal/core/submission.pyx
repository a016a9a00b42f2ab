"""Turns checked work into a node of the graph."""
cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc

from hal.core.agenda cimport Agenda, empty_agenda, fire_later
from hal.core.batch cimport Batch, pin_revocables
from hal.core.blame cimport refresh_blocked
from hal.core.brief cimport is_brief
from hal.core.calls cimport Call, hold_behind, release_call, run_call
from hal.core.checks cimport debugging
from hal.core.event cimport new_event
from hal.core.gated_calls cimport Gate, new_gate
from hal.core.graph cimport (
    COMMANDS, Edge, hold_node, is_settled, Line, lock_of, Name, name_of_node, new_node, NO_WORK,
    Node, open_gates, PYTHON_CALL, Signal, USER_SIGNAL,
)
from hal.core.intervals cimport add_interval, find_conflicts, Interval, remove_interval
from hal.core.ledger cimport ASYNC_ORDERED, IN_ORDER, list_ledger, new_intervals
from hal.core.reports cimport signal_error
from hal.core.retirement cimport retire_all
from hal.core.run cimport OUT_OF_MEMORY
from hal.core.schedule cimport cancel, follow, link, run_commands, set_off, tidy
from hal.core.semaphore cimport Timepoint
from hal.core.timeline cimport await_timeline
from hal.core.wait_lists cimport to_wait_list
from hal.native.float_mode cimport float_mode
from hal.native.sync cimport add_seq, load_seq
from hal.runtime.lock cimport lock, unlock
from hal.runtime.pool cimport pool_can_run_tasks
from hal.runtime.service cimport Chore
from hal.runtime.tuning cimport CHUNK_COST, MOST_CONFLICTS

from hal.core.errors import FailedPreconditionError, ResourceExhaustedError

cdef enum:
    # A submitter retires finished work this often, so that memory stays flat however fast it goes.
    RETIRE_EVERY = 64
    # What running and settling a node costs, beside its commands.
    NODE_COST = 2048


@cython.final
@cython.freelist(2)
@cython.no_gc
cdef class Links:
    """What a submission waits for and signals."""


cdef int require_accepting(Ledger ledger) except -1:
    if is_accepting(ledger):
        return 0
    ledger.device.require_open()
    raise FailedPreconditionError(
        "the queue is closed" if ledger.closed else "the process is exiting: no work can be queued")


cdef int check_signals(Ledger ledger, tuple signals) except -1:
    cdef Timepoint point
    cdef dict highest = {} if len(signals) > 1 else None
    cdef int64_t current
    for item in signals:
        if not isinstance(item, Timepoint):
            raise TypeError("signal takes timepoints from Semaphore.at, not an event")
        point = <Timepoint>item
        current = load_seq(&point.semaphore.timeline.value)
        if highest is not None:
            current = highest.get(point.semaphore, current)
            highest[point.semaphore] = point.value
        with cython.critical_section(point.semaphore):
            if ledger.line.ordered and point.semaphore.last_queued.owner == ledger.line.serial:
                current = max(current, point.semaphore.last_queued.position)
        if point.value <= current:
            raise signal_error(point.value, current)
    return 0


cdef inline bint has_source(object item) noexcept:
    return isinstance(item, Timepoint) or (<Event>item).node != NULL


cdef Links check_links(Ledger ledger, object wait, object signal):
    cdef Links links = None
    if wait is not () or signal is not ():
        links = Links.__new__(Links)
        links.waits = to_wait_list(wait, "wait")
        links.has_waits = len(links.waits) > 0
        for item in links.waits:
            if not has_source(item):
                links.waits = tuple([each for each in links.waits if has_source(each)])
                break
        links.signals = to_wait_list(signal, "signal")
        if links.signals:
            check_signals(ledger, links.signals)
    require_accepting(ledger)
    return links


cdef int set_work(Node* node, Ledger ledger, Payload payload) except -1:
    cdef Batch batch
    node.float_mode = float_mode()
    if isinstance(payload, Call):
        node.work, node.came_during_exit = PYTHON_CALL, exiting
        node.chore = Chore(NULL, &node.line.calls, run_call, release_call)
    elif isinstance(payload, Batch):
        batch = <Batch>payload
        pin_revocables(batch)
        node.watched, node.watched_count = batch.watched, batch.watched_count
        node.work = COMMANDS
        node.task.run = run_commands
        node.task.brief = ledger.device.is_host and batch.cost <= CHUNK_COST
        node.passes, node.pass_count, node.total = batch.passes, batch.pass_count, batch.total
        if node.task.brief:
            node.cost = batch.cost + NODE_COST
        if batch.label is not None:
            node.label = batch.label
    if ledger.mode == ASYNC_ORDERED and payload is not None:
        node.intervals = new_intervals(payload, node, &node.interval_count)
    return 0


cdef Gate gate_of(object item):
    """Return a value that an event or timepoint needs, and only the host can signal; or None."""
    cdef Timepoint point
    if not isinstance(item, Timepoint):
        return None if is_settled((<Event>item).node) else (<Event>item).gate
    point = <Timepoint>item
    if point.semaphore.gated_calls.is_held(point.value):
        return new_gate(point.semaphore.gated_calls, point.value)
    return None


cdef Gate gate_ahead(Ledger ledger):
    """Return the gate of a node that is still in the line, or None."""
    with cython.critical_section(ledger):
        if ledger.gate is not None:
            lock(lock_of(ledger.line))
            is_ahead = (ledger.line.head != NULL
                        and ledger.line.head.sequence <= ledger.gated_sequence)
            unlock(lock_of(ledger.line))
            if not is_ahead:
                ledger.gate = None
        return ledger.gate


cdef int note_gates(Event event, Ledger ledger, Payload payload, Links links) except -1:
    """Pass gates on from what the work waits for, and have them hold it if it is a call."""
    cdef list gates = [] if event.node.work == PYTHON_CALL else None
    cdef Timepoint point
    cdef Gate gate
    if links is not None:
        for point in links.signals:
            point.semaphore.gated_calls.release(point.value)
        for item in links.waits:
            gate = gate_of(item)
            if gate is not None:
                event.gate = gate
                if gates is not None:
                    gates.append(gate)
    if event.node.needs_head and (event.gate is None or gates is not None):
        gate = gate_ahead(ledger)
        if gate is not None:
            event.gate = event.gate or gate
            if gates is not None:
                gates.append(gate)
    return hold_behind(payload, gates) if gates else 0


cdef void describe_links(Node* node, Links links) noexcept:
    cdef Edge* edge = node.edges
    cdef Signal* signal = node.signals
    cdef Timepoint point
    for item in links.waits:
        if isinstance(item, Timepoint):
            edge.source = Name((<Timepoint>item).semaphore.timeline.serial, (<Timepoint>item).value)
            edge.from_timeline = edge.is_gate = True
        else:
            edge.source = name_of_node((<Event>item).node)
            edge.is_gate = (<Event>item).node.work == USER_SIGNAL
        edge += 1
    for point in links.signals:
        signal[0] = Signal(point.semaphore.timeline,
                           Name(point.semaphore.timeline.serial, point.value), 0)
        signal += 1


cdef void claim_links(Node* node) noexcept nogil:
    cdef int64_t index
    for index in range(node.edge_count):
        node.edges[index].target = hold_node(node)
        if node.edges[index].is_gate:
            add_seq(&open_gates, 1)
    for index in range(node.signal_count):
        add_seq(&node.signals[index].timeline.signallers, 1)


cdef void attach_links(Node* node, Links links, Agenda* agenda) noexcept:
    cdef Edge* edge = node.edges
    cdef Node* source
    cdef Timepoint point
    for item in links.waits:
        if not isinstance(item, Timepoint):
            source = (<Event>item).node
            lock(lock_of(source.line))
            follow(edge, source, agenda)
            unlock(lock_of(source.line))
        elif not await_timeline((<Timepoint>item).semaphore.timeline, edge, agenda):
            cancel(node, OUT_OF_MEMORY, "no memory to wait for a semaphore", False)
            fire_later(agenda, edge, NULL)
        edge += 1
    for point in links.signals:
        with cython.critical_section(point.semaphore):
            point.semaphore.last_queued = Name(node.line.serial, point.value)


cdef int find_hazards(Node* node, Node** sources) noexcept nogil:
    """Store the earlier nodes whose bytes conflict with this one's, and index its own ranges."""
    cdef Interval* found[MOST_CONFLICTS]
    cdef Interval* own
    cdef int index, entry, conflicts, count = 0
    for index in range(node.interval_count):
        own = node.intervals + index
        conflicts = find_conflicts(&node.line.intervals, &own.access, found, MOST_CONFLICTS)
        node.needs_head |= conflicts == MOST_CONFLICTS
        for entry in range(conflicts):
            if count == MOST_CONFLICTS:
                node.needs_head = True
            elif not is_among(<Node*>found[entry].owner, sources, count):
                sources[count] = <Node*>found[entry].owner
                count += 1
            # Whatever conflicts with a range that this node overwrites will wait for this node.
            if (own.access.writes and own.access.start <= found[entry].access.start
                    and found[entry].access.end <= own.access.end):
                remove_interval(&node.line.intervals, found[entry])
    for index in range(node.interval_count):
        add_interval(&node.line.intervals, node.intervals + index)
    node.line.indexed_through = node.sequence
    return 0 if node.needs_head else count


cdef inline bint is_among(Node* node, Node** nodes, int count) noexcept nogil:
    cdef int index
    for index in range(count):
        if nodes[index] == node:
            return True
    return False


cdef void order_in_line(Node* node, int mode, Agenda* agenda) noexcept nogil:
    """Add the edges that an out-of-order queue implies. The line's lock is held."""
    cdef Line* line = node.line
    cdef Node* sources[MOST_CONFLICTS + 1]
    cdef Edge* edge
    cdef int index, count = find_hazards(node, sources) if mode == ASYNC_ORDERED else 0
    if line.barrier != NULL and not is_among(line.barrier, sources, count):
        sources[count] = line.barrier
        count += 1
    if count:
        node.implicit_edges = <Edge*>calloc(count, sizeof(Edge))
        node.needs_head |= node.implicit_edges == NULL
    for index in range(count if node.implicit_edges != NULL else 0):
        edge = node.implicit_edges + index
        edge.target, edge.source = hold_node(node), name_of_node(sources[index])
        edge.implicit = True
        follow(edge, sources[index], agenda)
        node.implicit_count += 1
        node.waiting += 1
    if node.holds_back_later:
        if line.barrier != NULL:
            agenda.old_barrier = line.barrier
        line.barrier = hold_node(node)
        refresh_blocked(line)


cdef bint enter_line(Node* node, Ledger ledger, Payload payload, Agenda* agenda) noexcept:
    """Accepting is tested under the lock, so that whoever closes the queue sees all its work."""
    lock(lock_of(node.line))
    cdef bint accepted = is_accepting(ledger)
    if accepted:
        if payload is not None:
            Py_INCREF(payload)
            node.payload = <PyObject*>payload
            add_seq(&node.line.payloads, 1)
        claim_links(node)
        tidy(node.line, agenda)
        link(node)
        if ledger.mode >= ASYNC_ORDERED:
            order_in_line(node, ledger.mode, agenda)
    unlock(lock_of(node.line))
    return accepted


cdef Event enqueue(Ledger ledger, Payload payload, Links links, int ordering):
    cdef Agenda agenda = empty_agenda()
    cdef Event event = new_event()
    cdef Node* node = new_node(ledger.line, NO_WORK, 0 if links is None else len(links.waits),
                               0 if links is None else len(links.signals))
    event.node = node
    node.needs_head = ledger.mode <= IN_ORDER or ordering & AFTER_ALL_EARLIER
    node.holds_back_later = ordering & BEFORE_ALL_LATER != 0
    set_work(node, ledger, payload)
    cdef bint may_run_here = node.task.brief and is_brief((<Batch>payload).cost) and not debugging
    if links is not None:
        describe_links(node, links)
    note_gates(event, ledger, payload, links)
    if node.work == COMMANDS and not pool_can_run_tasks(node.line.pool):
        require_accepting(ledger)
        raise ResourceExhaustedError("the system refuses to start a thread for queued work")
    if not ledger.is_listed:
        list_ledger(ledger)
    # Keeps out work that bypasses the graph, and work whose guard would take a wait that has yet
    # to be attached for one that is not over.
    with cython.critical_section(ledger):
        if not enter_line(node, ledger, payload, &agenda):
            require_accepting(ledger)
        if links is not None:
            attach_links(node, links, &agenda)
        if event.gate is not None:
            ledger.gate, ledger.gated_sequence = event.gate, node.sequence
    set_off(node, &agenda, may_run_here)
    if node.sequence % RETIRE_EVERY == 0:
        retire_all()
    return event
