"""Makes direct use of a buffer wait for the queued work that conflicts with it."""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport free

from hal.core.footprint cimport Footprint
from hal.core.graph cimport (
    FINISHED, hold_node, Line, lock_of, name_of_node, Node, open_gates, SETTLED,
)
from hal.core.intervals cimport add_interval, find_conflicts, Interval
from hal.core.ledger cimport Handle, handle_of, Ledger, ledgers, new_intervals
from hal.core.outlook cimport (
    blocked_calls, key_of, lasting_blockages, optional_blockage, Outlook, outlook_of_running,
)
from hal.core.payload cimport Payload
from hal.core.review cimport first_review, put_off, Review
from hal.core.waiting cimport current_call, keep_waiting_for
from hal.native.sync cimport load_relaxed, load_seq, now
from hal.runtime.lock cimport lock, unlock
from hal.runtime.tuning cimport POLL_NANOSECONDS


cdef int64_t index_new_work(Ledger ledger) except -1:
    """Index what was queued since the last time, so that only those who ask pay for it."""
    cdef Line* line = ledger.line
    cdef Handle handle
    cdef Interval* intervals
    cdef int index, count
    lock(lock_of(line))
    cdef int64_t through = line.indexed_through
    unlock(lock_of(line))
    for handle in ledger.unsettled(through):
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
    lock(lock_of(node.line))
    cdef bint is_past = node.phase >= FINISHED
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


cdef int wait_until_run(object first_outlook, list awaited) except -1:
    cdef tuple caller = current_call()
    try:
        return wait_and_review(first_outlook, awaited, caller)
    finally:
        blocked_calls.pop(caller, None)


cdef int wait_and_review(Outlook outlook, list awaited, tuple caller) except -1:
    cdef Review review = first_review()
    cdef bint spins = True
    cdef Handle handle
    put_off(&review, outlook.began)
    while awaited:
        handle = awaited[-1]
        if caller is not None:  # it stays through a look, for a call that looks at the same time
            blocked_calls[caller] = optional_blockage(handle)
        # A node that has run may be kept from settling, and nothing rings a bell for that.
        spins = (has_run(handle.node)
                 or keep_waiting_for(handle.node, now() + POLL_NANOSECONDS, spins))
        if spins:
            awaited.pop()
        elif now() >= review.due or load_relaxed(&lasting_blockages) != outlook.blockages:
            # Since the last look, a call may have begun to wait for the caller.
            outlook = outlook_of_running(caller)
            awaited[:] = [each for each in awaited
                          if outlook.will_run(key_of(name_of_node((<Handle>each).node)))]
            put_off(&review, outlook.began)
    return 0


cdef int wait_for_running(const Access* accesses, int64_t count) except -1:
    """The slow way, for when some work may be waiting for the caller."""
    cdef Outlook outlook = outlook_of_running(current_call())
    return wait_until_run(outlook, [each for each in outlook.running()
                                    if conflicts(each, accesses, count)])


cdef int wait_for_conflicts(const Access* accesses, int64_t count) except -1:
    cdef Ledger ledger
    cdef Handle handle
    cdef int64_t index, through
    for ledger in list(ledgers.values()):
        if load_seq(&ledger.line.length) == 0:
            continue
        through = index_new_work(ledger)
        for index in range(count):
            while accesses[index].start < accesses[index].end:
                handle = find_conflict(ledger.line, accesses + index)
                if handle is None:
                    break
                if (load_seq(&open_gates) or blocked_calls or current_call() is not None
                        or handle.node.sequence > through
                        or not keep_waiting_for(handle.node, now() + 2 * POLL_NANOSECONDS, True)):
                    return wait_for_running(accesses, count)
    return 0
