"""Moves nodes from waiting to settled, on whichever thread made that possible."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport malloc

from hal.core.agenda cimport empty_agenda, fire_later
from hal.core.backend cimport execute_run
from hal.core.blame cimport (
    fail_after, fail_as_root, fail_because, inherit, prune_failures, refresh_blocked,
)
from hal.core.graph cimport (
    ask_for_sweep, busy_lines, COMMANDS, COMPLETE, ENDED_AT, epoch, FAILED, failure_of, FINISHED,
    hold_node, Listener, listeners_in_transit, lock_of, NO_WORK, open_gates, push_failed,
    push_retired, PYTHON_CALL, QUEUED_AT, release_node, ring, RUNNING, SETTLED, settles_in_turn,
    Signal, STARTED, STARTED_AT, SUBMITTED, SUBMITTED_AT, USER_SIGNAL, WAITING,
)
from hal.core.intervals cimport remove_interval
from hal.core.run cimport (
    BAD_SIGNAL, has_failed, MEMORY_MOVED, NEVER_SIGNALLED, open_run, OUT_OF_MEMORY, Run,
)
from hal.core.timeline cimport fail_timeline, raise_timeline, release_timeline
from hal.native.float_mode cimport swap_float_mode
from hal.native.sync cimport (
    add_seq, load_acquire, load_relaxed, load_seq, now, store_release, store_seq,
)
from hal.runtime.lock cimport lock, unlock
from hal.runtime.pool cimport no_helpers, Pool, pool_push
from hal.runtime.service cimport post
from hal.runtime.tuning cimport BRIEF_COST


cdef inline void stamp(Node* node, int moment) noexcept nogil:
    if node.line.profiled:
        node.times[moment] = now()


cdef void link(Node* node) noexcept nogil:
    cdef Line* line = node.line
    line.last_sequence += 1
    node.sequence = line.last_sequence
    node.epoch = load_seq(&epoch)
    stamp(node, QUEUED_AT)
    node.previous = line.tail
    if line.tail == NULL:
        line.head = node
        add_seq(&busy_lines, node.work != USER_SIGNAL)
    else:
        line.tail.next = node
    line.tail = hold_node(node)
    store_release(&line.length, load_seq(&line.length) + 1)


cdef void unlink(Node* node) noexcept nogil:
    cdef Line* line = node.line
    cdef int index
    for index in range(node.interval_count):
        remove_interval(&line.intervals, node.intervals + index)
    if node.previous == NULL:
        line.head = node.next
    else:
        node.previous.next = node.next
    if node.next == NULL:
        line.tail = node.previous
    else:
        node.next.previous = node.previous
    store_release(&line.length, load_seq(&line.length) - 1)
    if line.head == NULL:
        add_seq(&busy_lines, -(node.work != USER_SIGNAL))


cdef void follow(Edge* edge, Node* source, Agenda* agenda) noexcept nogil:
    if source.phase == SETTLED:
        fire_later(agenda, edge, failure_of(source))
    else:
        edge.next, source.successors = source.successors, edge


cdef void send_signals(Node* node, Agenda* agenda) noexcept nogil:
    cdef Signal* signal
    cdef int64_t index
    for index in range(node.signal_count):
        signal = node.signals + index
        if node.failed:
            fail_timeline(signal.timeline, failure_of(node), agenda)
        elif not raise_timeline(signal.timeline, signal.point.position, agenda):
            signal.overtaken_by = load_seq(&signal.timeline.value)
            fail_because(node, BAD_SIGNAL, "", agenda)
    if node.signal_count:  # the timelines are released once the lock is
        node.next_signalled, agenda.signalled = agenda.signalled, hold_node(node)


cdef void hand_over_listeners(Node* node, Agenda* agenda) noexcept nogil:
    cdef Listener* newest = node.listeners
    cdef Listener* oldest = NULL
    cdef Listener* listener
    while node.listeners != NULL:
        listener = node.listeners
        node.listeners = listener.next
        listener.next, oldest = oldest, listener
    if agenda.listeners == NULL:
        agenda.listeners = oldest
        add_seq(&listeners_in_transit, 1)
    else:
        agenda.last_listener.next = oldest
    agenda.last_listener = newest


cdef void settle(Node* node, Agenda* agenda) noexcept nogil:
    """Whoever sees only part of this takes the line's lock, and then sees all of it."""
    cdef Edge* edge
    cdef int moment
    if node.failed and node.work == COMMANDS:
        push_failed(node)
    send_signals(node, agenda)
    for moment in range(SUBMITTED_AT, ENDED_AT + 1):
        if node.line.profiled and node.times[moment] == 0:
            node.times[moment] = now()
    node.phase = SETTLED
    unlink(node)
    while node.successors != NULL:
        edge = node.successors
        node.successors = edge.next
        fire_later(agenda, edge, failure_of(node))
    store_seq(&node.status, FAILED if node.failed else COMPLETE)
    agenda.bells |= load_seq(&node.watchers)
    if node.listeners != NULL:
        hand_over_listeners(node, agenda)
    agenda.needs_sweep |= push_retired(node)  # last: this gives away the line's reference


cdef inline bint stands_in_for_barrier(const Node* node) noexcept nogil:
    """Later work follows only the last barrier, which even if it fails must outlast the others."""
    return (node.holds_back_later and node.implicit_count
            and not load_acquire(&node.implicit_edges.released))


cdef void advance(Node* node, Agenda* agenda) noexcept nogil:
    cdef Line* line = node.line
    cdef bint is_head
    while node != NULL and (node.phase == WAITING or node.phase == FINISHED):
        is_head = node == line.head
        if line.failures != NULL and not node.failed and (
                line.ordered and (node.phase == WAITING or node.signal_count)
                or node.needs_head and is_head and node.phase == WAITING):
            inherit(node, NULL)
        if node.phase == WAITING and not node.failed:
            if node.waiting or node.needs_head and not is_head:
                return
            if node.work != NO_WORK:
                node.phase = STARTED
                stamp(node, SUBMITTED_AT)
                store_release(&node.status, SUBMITTED)
                node.task.next, agenda.started = <Task*>agenda.started, hold_node(node)
                return
        node.phase = FINISHED
        if not is_head and (settles_in_turn(node) or stands_in_for_barrier(node)):
            return
        settle(node, agenda)
        node = line.head if is_head else NULL


cdef void tidy(Line* line, Agenda* agenda) noexcept nogil:
    """Forget the failures and the barrier that can no longer hold up new work."""
    cdef Node* barrier = line.barrier
    if line.failures != NULL:
        prune_failures(line, agenda, False)
    if barrier != NULL and barrier.phase == SETTLED and (
            not barrier.failed or load_seq(&failure_of(barrier).collected_in)):
        agenda.old_barrier, line.barrier = barrier, NULL
        refresh_blocked(line)


cdef void fire(Edge* edge, Agenda* agenda) noexcept nogil:
    cdef Node* node = edge.target
    cdef Node* failure = edge.failure
    lock(lock_of(node.line))
    node.waiting -= 1
    if node.phase == WAITING and not node.failed:
        if edge.abandoned:
            fail_because(node, NEVER_SIGNALLED, "it waits for a semaphore that was dropped", agenda)
        elif failure != NULL and edge.implicit:
            inherit(node, failure)
        elif failure != NULL:
            fail_after(node, failure, agenda)
    advance(node, agenda)
    unlock(lock_of(node.line))
    if edge.is_gate:
        add_seq(&open_gates, -1)
    release_node(failure)
    release_node(node)


cdef void fire_all(Agenda* agenda) noexcept nogil:
    cdef Edge* edge
    cdef Node* node
    cdef int64_t index
    while agenda.edges != NULL or agenda.signalled != NULL:
        if agenda.edges != NULL:
            edge = agenda.edges
            agenda.edges = edge.next
            fire(edge, agenda)
        else:
            node = agenda.signalled
            agenda.signalled = node.next_signalled
            for index in range(node.signal_count):
                release_node(release_timeline(node.signals[index].timeline, agenda))
            release_node(node)


cdef Node* oldest_first(Node* newest) noexcept nogil:
    cdef Node* oldest = NULL
    cdef Node* following
    while newest != NULL:
        following = <Node*>newest.task.next
        newest.task.next, oldest, newest = <Task*>oldest, newest, following
    return oldest


cdef Node* take_companions(Node* node) noexcept nogil:
    """Let one task run as many tiny nodes as a hand-off is worth. Return the first of the rest."""
    cdef int64_t cost = node.cost
    cdef Node* following = <Node*>node.task.next
    while (cost and following != NULL and following.line == node.line
           and 0 < following.cost <= BRIEF_COST - cost):
        cost += following.cost
        node.companion = following
        node, following = following, <Node*>following.task.next
    return following


cdef Task* carry_out_but_one(Agenda* agenda, Pool* pool) noexcept nogil:
    """Do all that is on the agenda, but return one task of `pool` for this thread to run."""
    cdef Listener* listener
    cdef Node* node
    cdef Task* kept = NULL
    fire_all(agenda)
    if agenda.bells:
        ring(agenda.bells)
    while agenda.listeners != NULL:
        listener = agenda.listeners
        agenda.listeners = listener.next
        post(&listener.chore)
        if agenda.listeners == NULL:
            add_seq(&listeners_in_transit, -1)
    agenda.started = oldest_first(agenda.started)
    while agenda.started != NULL:
        node = agenda.started
        agenda.started = take_companions(node)
        if node.work == PYTHON_CALL:
            post(&node.chore)
        elif node.line.pool == pool and kept == NULL:
            kept = &node.task
        else:
            hold_node(node)  # and so its pool, which could otherwise go before the push returns
            pool_push(node.line.pool, &node.task, node.line.serial)
            release_node(node)
    while agenda.pruned != NULL:
        node = agenda.pruned
        agenda.pruned = node.next_failure
        release_node(node)
    release_node(agenda.old_barrier)
    if agenda.needs_sweep:
        ask_for_sweep()
    return kept


cdef void carry_out(Agenda* agenda) noexcept nogil:
    carry_out_but_one(agenda, NULL)


cdef void set_off(Node* node, Agenda* agenda, bint may_run_here) noexcept nogil:
    lock(lock_of(node.line))
    node.waiting -= 1
    advance(node, agenda)
    unlock(lock_of(node.line))
    fire_all(agenda)
    if may_run_here and agenda.started == node:
        agenda.started = <Node*>node.task.next
        execute_nodes(node, no_helpers, agenda)
    carry_out(agenda)


cdef void mark_running(Node* node) noexcept nogil:
    stamp(node, STARTED_AT)
    store_release(&node.status, RUNNING)


cdef void conclude(Node* node, bint failed, Agenda* agenda) noexcept nogil:
    node.phase = FINISHED
    if failed:
        fail_as_root(node, agenda)
    advance(node, agenda)


cdef bint finish(Node* node, bint failed) noexcept nogil:
    cdef Agenda agenda = empty_agenda()
    lock(lock_of(node.line))
    cdef bint was_started = node.phase == STARTED
    if was_started:
        stamp(node, ENDED_AT)
        conclude(node, failed, &agenda)
    unlock(lock_of(node.line))
    carry_out(&agenda)
    return was_started


cdef bint cancel(Node* node, FaultKind kind, const char* why, bint was_asked_for) noexcept nogil:
    cdef Agenda agenda = empty_agenda()
    lock(lock_of(node.line))
    cdef bint cancels = node.phase == WAITING and not node.failed
    if cancels:
        store_seq(&node.was_told, was_asked_for)
        fail_because(node, kind, why, &agenda)
        advance(node, &agenda)
    unlock(lock_of(node.line))
    carry_out(&agenda)
    return cancels


cdef inline bint has_lost_memory(Node* node) noexcept nogil:
    """Fail the node if the owner of an operand has left the bytes that its commands use."""
    cdef int64_t index
    for index in range(node.watched_count):
        if load_relaxed(node.watched[index].current) != node.watched[index].expected:
            node.fault_kind = MEMORY_MOVED
            node.why = ("torch replaced the memory of a tensor while the work was pending, as "
                        "resize_ and share_memory_ do: wait for the work first")
            return True
    return False


cdef void execute_commands(Node* node, Pool* pool) noexcept nogil:
    cdef Run run
    mark_running(node)
    open_run(&run, node.passes, node.pass_count, node.total)
    run.label, run.context.pool = node.label, pool
    cdef uint64_t own_mode = swap_float_mode(node.float_mode)
    if not has_lost_memory(node):
        execute_run(node.line.execute, node.line.state, &run)
        has_lost_memory(node)
    swap_float_mode(own_mode)
    stamp(node, ENDED_AT)
    if has_failed(&run) or run.remarks != NULL:
        node.run = <Run*>malloc(sizeof(Run))
        if node.run != NULL:
            node.run[0] = run
        else:
            node.fault_kind, node.why = OUT_OF_MEMORY, "no memory to say what went wrong"


cdef void execute_nodes(Node* first, Pool* pool, Agenda* agenda) noexcept nogil:
    """Takes over the references that came with starting the node and its companions."""
    cdef Node* node = first
    while node != NULL:
        execute_commands(node, pool)
        node = node.companion
    lock(lock_of(first.line))
    node = first
    while node != NULL:
        conclude(node, node.why != NULL or node.run != NULL and has_failed(node.run), agenda)
        node = node.companion
    unlock(lock_of(first.line))
    while first != NULL:
        node, first = first, first.companion
        release_node(node)


cdef Task* run_commands(Task* task) noexcept nogil:
    cdef Agenda agenda = empty_agenda()
    cdef Pool* pool = (<Node*>task).line.pool
    execute_nodes(<Node*>task, pool, &agenda)
    return carry_out_but_one(&agenda, pool)
