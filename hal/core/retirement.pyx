"""Drops the references of settled work: in the thread that waited for it, or else soon after."""
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF

from hal.core.graph cimport begin_sweep, hold_node, lock_of, release_node, sweep, take_retired
from hal.core.ledger cimport unlist_idle_orphans
from hal.core.reports cimport drop_report, report_fault
from hal.core.run cimport deliver_remarks
from hal.native.sync cimport load_seq
from hal.runtime.lock cimport lock, unlock
from hal.runtime.service cimport Chore


cdef int retire(Node* node) except -1:
    cdef PyObject* payload
    if node.root == node:
        report_fault(node)  # while the command that it names is alive
    lock(lock_of(node.line))
    payload, node.payload = node.payload, NULL
    unlock(lock_of(node.line))
    if payload != NULL:
        try:
            if node.run != NULL:
                deliver_remarks(node.run)
        finally:
            Py_XDECREF(payload)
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


cdef void run_sweep(Chore* chore) noexcept:
    begin_sweep()
    retire_all()
    unlist_idle_orphans()


sweep.run = run_sweep
