"""Drops the references of settled work: in the thread that waited for it, or else soon after."""
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport INT64_MAX, int64_t

from hal.core.graph cimport begin_sweep, hold_node, lock_of, release_node, sweep, take_retired
from hal.core.ledger cimport unlist_idle_orphans
from hal.core.lost_writes cimport note_lost_writes
from hal.core.reports cimport drop_report, report_fault
from hal.core.run cimport deliver_remarks
from hal.native.sync cimport add_seq, load_seq, now, sleep_while, store_seq
from hal.runtime.lock cimport lock, unlock
from hal.runtime.service cimport Chore
from hal.runtime.tuning cimport POLL_NANOSECONDS, SPIN_NANOSECONDS


cdef int retire(Node* node) except -1:
    cdef PyObject* payload
    if node.root == node:
        report_fault(node)  # while the command that it names is alive
    if node.failed:
        note_lost_writes()
    lock(lock_of(node.line))
    payload, node.payload = node.payload, NULL
    unlock(lock_of(node.line))
    if payload != NULL:
        try:
            if node.run != NULL:
                deliver_remarks(node.run)
        finally:
            Py_XDECREF(payload)
            add_seq(&node.line.payloads, -1)
    return 0


cdef void retire_or_bury(Node* node) noexcept:
    try:
        if load_seq(&node.references):
            retire(node)
        else:
            drop_report(hold_node(node))
    finally:
        release_node(node)


cdef void retire_all() noexcept:
    cdef Node* following
    cdef Node* oldest = NULL
    cdef Node* node = take_retired()
    while node != NULL:
        following = node.next_retired
        node.next_retired, oldest, node = oldest, node, following
    while oldest != NULL:
        node, oldest = oldest, oldest.next_retired
        retire_or_bury(node)


cdef void retire_line(Line* line) noexcept:
    cdef int64_t left, fewest = INT64_MAX, deadline = 0
    while True:
        retire_all()
        left = load_seq(&line.payloads)
        if left < load_seq(&line.stuck_payloads):
            store_seq(&line.stuck_payloads, left)
        if left <= load_seq(&line.stuck_payloads) or load_seq(&line.length):
            return
        # Another thread is dropping them. A finalizer may block it for ever, or be our caller.
        if left < fewest:
            fewest, deadline = left, now() + 2 * POLL_NANOSECONDS
        elif now() >= deadline:
            store_seq(&line.stuck_payloads, left)
            return
        with nogil:
            sleep_while(&line.payloads, left, SPIN_NANOSECONDS)


cdef void run_sweep(Chore* chore) noexcept:
    begin_sweep()
    retire_all()
    unlist_idle_orphans()


sweep.run = run_sweep
