"""Makes an immediate call wait for the queued work that conflicts with it."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport free

from hal.core.footprint cimport Footprint
from hal.core.graph cimport (
    COMMANDS, FINISHED, hold_node, Line, lock_of, name_of_node, Node, open_gates, SETTLED,
    SUBMITTED,
)
from hal.core.intervals cimport add_interval, find_conflicts, Interval
from hal.core.ledger cimport Handle, handle_of, Ledger, ledgers, new_intervals
from hal.core.lost_writes cimport raise_lost_write
from hal.core.other_threads cimport foresee, snapshot_if_idle, STAY_IDLE, WAIT_FOR_GATES
from hal.core.outlook cimport (
    blocked_calls, enter_blockage, key_of, lasting_blockages, leave_blockage, optional_blockage,
    Outlook, outlook_of_running, outlook_with_signals,
)
from hal.core.payload cimport Payload
from hal.core.review cimport first_review, put_off, Review
from hal.core.waiting cimport current_call, keep_waiting_for
from hal.native.sync cimport load_relaxed, load_seq, now
from hal.runtime.lock cimport lock, unlock
from hal.runtime.pool cimport is_pool_thread
from hal.runtime.tuning cimport POLL_NANOSECONDS, SPIN_NANOSECONDS

import threading
from importlib import import_module

from hal.core.errors import FailedPreconditionError

cdef enum:
    SILENT_NANOSECONDS = 2_000_000_000  # how long a wait for gated work lasts before it is logged


cdef int64_t index_new_work(Ledger ledger) except -1:
    """Index what was queued since the last time, so that only those who ask pay for it."""
    cdef Line* line = ledger.line
    cdef Handle handle
    cdef Interval* intervals
    cdef int index, count
    lock(lock_of(line))
    cdef int64_t through = line.indexed_through
    cdef bint has_new_work = line.last_sequence > through
    unlock(lock_of(line))
    for handle in ledger.unsettled(through) if has_new_work else ():
        PyErr_CheckSignals()
        intervals = new_intervals(handle.payload(), handle.node, &count)
        through = handle.node.sequence
        lock(lock_of(line))
        if through > line.indexed_through:
            line.indexed_through = through
            if handle.node.phase != SETTLED:
                handle.node.intervals, handle.node.interval_count = intervals, count
                for index in range(count):
                    add_interval(&line.intervals, intervals + index)
                intervals = NULL
        unlock(lock_of(line))
        free(intervals)
    return through


cdef Handle find_conflict(Line* line, const Access* access):
    cdef Interval* found
    cdef Node* node = NULL
    lock(lock_of(line))
    if find_conflicts(&line.intervals, access, &found, 1):
        node = hold_node(<Node*>found.owner)
    unlock(lock_of(line))
    return None if node == NULL else handle_of(node)


cdef bint has_run(Node* node) noexcept:
    """A node that has failed counts only once it has settled, when its lost writes are noted."""
    lock(lock_of(node.line))
    cdef bint is_past = node.phase == SETTLED or node.phase == FINISHED and not node.failed
    unlock(lock_of(node.line))
    return is_past


cdef bint conflicts(Handle handle, const Access* accesses, int64_t count) except -1:
    cdef Payload payload = handle.payload()
    cdef Footprint footprint = None if payload is None else payload.footprint()
    cdef int64_t index
    for index in range(0 if footprint is None else count):
        if footprint.conflicts_with(accesses + index):
            return True
    return False


cdef inline bint will_run(Outlook outlook, Handle handle) except -1:
    return outlook.will_run(key_of(name_of_node(handle.node)))


cdef inline bint has_started_commands(const Node* node) noexcept:
    return node.work == COMMANDS and load_seq(&node.status) >= SUBMITTED


cdef inline bint may_need_signals() noexcept:
    return load_seq(&open_gates) or blocked_calls


@cython.final
@cython.internal
cdef class Waiter:
    """One thread's wait for work to run, which ends early if the work needs that thread."""

    cdef tuple caller  # the queued call that the thread is in, or None
    cdef bint counts_on_others  # to open gates
    cdef tuple last_snapshot  # of the other threads, at the last look
    cdef Outlook stalemate  # what can run, if the last look found every thread waiting for gates
    cdef Handle awaited  # the one that other threads are told of
    cdef int64_t began
    cdef bint has_explained

    def __cinit__(self, bint counts_on_others):
        self.caller, self.counts_on_others, self.began = current_call(), counts_on_others, now()

    cdef Outlook look(self):
        """Return which work can run while this thread waits."""
        self.stalemate = None
        if not (self.counts_on_others and may_need_signals()):
            return outlook_of_running(self.caller)
        self.last_snapshot = snapshot_if_idle()
        if self.last_snapshot is not None:
            outlook = outlook_of_running(self.caller)
            prospect = foresee(self.last_snapshot, outlook)
            if prospect == STAY_IDLE:
                return outlook
            if prospect == WAIT_FOR_GATES:
                self.stalemate = outlook
        return outlook_with_signals(self.caller)

    cdef bint wait_a_while(self, Handle handle) except -1:
        """Return whether the node has settled. Naps grow, since other threads often end soon."""
        cdef bint is_new = handle is not self.awaited
        if is_new:
            self.awaited = handle
            enter_blockage(optional_blockage(handle), self.caller)
        return keep_waiting_for(handle.node, now() + min(
            now() - self.began + 2 * SPIN_NANOSECONDS, <int64_t>POLL_NANOSECONDS), is_new)

    cdef int explain_if_due(self, list awaited) except -1:
        if not self.counts_on_others or self.has_explained or (
                now() < self.began + SILENT_NANOSECONDS or not may_need_signals()):
            return 0
        cdef Outlook outlook = outlook_of_running(self.caller)
        cdef Handle handle
        cdef Payload payload
        for handle in awaited:
            payload = handle.payload()
            if payload is not None and not has_run(handle.node) and not will_run(outlook, handle):
                self.has_explained = True
                return log_gated_wait(payload.describe())
        self.began = now() - SILENT_NANOSECONDS // 2  # it is only slow: look again later
        return 0

    cdef int wait_for_all(self, Outlook outlook, list awaited) except -1:
        cdef Review review = first_review()
        cdef Handle handle
        put_off(&review, outlook.began)
        while awaited:
            handle = awaited[-1]
            if self.stalemate is not None and not (will_run(self.stalemate, handle)
                                                   or has_run(handle.node)):
                raise FailedPreconditionError(
                    "every thread is waiting for queued work that waits for a user event or "
                    "semaphore: pass wait=False to the call in the thread that is to signal it")
            # A node that has run may be kept from settling, and nothing rings a bell for that.
            if has_run(handle.node) or self.wait_a_while(handle):
                awaited.pop()
                continue
            # Since the last look, a call may have begun to wait for the caller, or the threads that
            # could open a gate may have ended.
            if (now() >= review.due or load_relaxed(&lasting_blockages) != outlook.blockages
                    or outlook.hopeful and snapshot_if_idle() not in (None, self.last_snapshot)):
                outlook = self.look()
                awaited[:] = [each for each in awaited if will_run(outlook, each)]
                put_off(&review, outlook.began)
            self.explain_if_due(awaited)
        return 0

    cdef bint wait_without_looking(self, Handle handle) except -1:
        """Wait for as long as it is plain that the node can settle, and return whether it has.

        A look costs as much as there is pending work.
        """
        while self.caller is None and (
                not may_need_signals() or has_started_commands(handle.node)
                or self.counts_on_others and snapshot_if_idle() is None):
            if self.wait_a_while(handle):
                return True
            if has_run(handle.node):
                break
            self.explain_if_due([handle])
        return False


cdef int log_gated_wait(str work) except -1:
    others = [thread.name for thread in threading.enumerate()
              if thread is not threading.current_thread()]
    import_module("logging").getLogger("hal").warning(
        "a call is waiting for queued work on the same bytes (%s), which is waiting for a user "
        "event or semaphore that another thread may signal (%s). If the waiting thread is the one "
        "to signal it, pass wait=False to the call", work, ", ".join(others) or "a queued call",
        stack_info=True)
    return 0


cdef int wait_until_run(object first_outlook, list awaited) except -1:
    cdef Waiter waiter = Waiter(False)
    try:
        return waiter.wait_for_all(first_outlook, awaited)
    finally:
        leave_blockage(waiter.caller)


cdef int wait_for_pending(const Access* accesses, int64_t count, bint counts_on_others) except -1:
    cdef Ledger ledger
    cdef Handle handle
    cdef Waiter waiter = None
    cdef Outlook outlook
    cdef int64_t index, through
    try:
        for ledger in list(ledgers.values()):
            if load_seq(&ledger.line.length) == 0:
                continue
            through = index_new_work(ledger)
            for index in range(count):
                while accesses[index].start < accesses[index].end:
                    handle = find_conflict(ledger.line, accesses + index)
                    if handle is None:
                        break
                    if waiter is None:
                        waiter = Waiter(counts_on_others)
                    if handle.node.sequence > through or not waiter.wait_without_looking(handle):
                        outlook = waiter.look()
                        return waiter.wait_for_all(outlook, [
                            each for each in outlook.running() if conflicts(each, accesses, count)])
    finally:
        if waiter is not None:
            leave_blockage(waiter.caller)
    return 0


cdef int wait_for_conflicts(const Access* accesses, int64_t count, bint writes_read) except -1:
    if is_pool_thread():  # a kernel that calls back into Python would wait for itself
        return 0
    wait_for_pending(accesses, count, True)
    return raise_lost_write(accesses, count, writes_read) if load_seq(&lost_write_count) else 0


cdef bint wait_unless_gated(const Access* read) except -1:
    cdef Ledger ledger
    cdef Handle handle
    if is_pool_thread():
        return True
    wait_for_pending(read, 1, False)
    for ledger in list(ledgers.values()):
        handle = find_conflict(ledger.line, read)
        if handle is not None and not has_run(handle.node):
            return False
    if load_seq(&lost_write_count):
        raise_lost_write(read, 1, False)
    return True
