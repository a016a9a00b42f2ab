"""Remembers the bytes that failed work did not write, for as long as nobody knows of the failure.

It keeps no operand alive. A range is forgotten with the object that owns it, whose address may then
go to another. `filing` guards all of this.
"""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_REFCNT
from libc.stdint cimport uint64_t

from hal.core cimport reports
from hal.core.footprint cimport Footprint
from hal.core.foreign cimport Exported
from hal.core.graph cimport (
    failure_of, lock_of, lost_write_count, Node, release_node, take_failed,
)
from hal.core.memory cimport Memory
from hal.core.operand cimport access_to
from hal.core.payload cimport Payload
from hal.core.reports cimport Report, report_of
from hal.core.run cimport CANCELLED
from hal.core.tensors cimport TensorStorage
from hal.native.sync cimport add_seq, load_seq
from hal.runtime.lock cimport lock, unlock

from weakref import ref

import numpy as np

cnp.import_array()

cdef dict lost = {}  # a LostWrites by the id of its owner
cdef int64_t kept_by_last_purge = 0
cdef bint is_counted = False  # whether `lost` adds 1 to lost_write_count


@cython.final
@cython.internal
cdef class LostWrites:
    """One range that covers the lost writes to one object's bytes, and the failures behind them."""

    cdef uint64_t start
    cdef uint64_t end
    cdef dict reports  # used as an ordered set
    cdef object weak_owner
    cdef object owner  # only if it takes no weak reference, as a bytearray does not

    cdef bint has_owner(self) except -1:
        if self.weak_owner is None:
            return Py_REFCNT(self.owner) > 1
        return self.weak_owner() is not None

    cdef Report first_uncollected(self):
        cdef Report report
        while self.reports:
            report = next(iter(self.reports))
            if not report.is_collected():
                return report
            del self.reports[report]
        return None


cdef object find_owner(object held, Access* extent):
    """Return the user's object behind what a command holds, and store its range; or None."""
    while type(held) is tuple:
        held = (<tuple>held)[0]
    if isinstance(held, TensorStorage):
        extent[0] = Access((<TensorStorage>held).start, (<TensorStorage>held).end, False)
        return (<TensorStorage>held).storage
    if isinstance(held, Memory):
        extent[0] = Access((<Memory>held).address, (<Memory>held).address + (<Memory>held).size,
                           False)
        if isinstance(held, Exported) and <PyObject*>(<Exported>held).export.obj != NULL:
            held = (<Exported>held).export.obj
    elif isinstance(held, memoryview):
        extent[0] = access_to(np.asarray(held), False)
    elif cnp.PyArray_Check(held):
        extent[0] = access_to(held, False)
    else:
        return None
    return held.obj if isinstance(held, memoryview) else held


cdef int add_lost_writes(object owner, const Access* written, Report report) except -1:
    cdef LostWrites entry = lost.get(<uint64_t><PyObject*>owner)
    if entry is None or not entry.has_owner() or entry.first_uncollected() is None:
        entry = LostWrites.__new__(LostWrites)
        entry.start, entry.end, entry.reports = written.start, written.end, {report: None}
        try:
            entry.weak_owner = ref(owner)
        except TypeError:
            entry.owner = owner
        lost[<uint64_t><PyObject*>owner] = entry
    entry.start, entry.end = min(entry.start, written.start), max(entry.end, written.end)
    entry.reports[report] = None
    return 0


cdef int note_node(Node* node) except -1:
    cdef Node* failure = failure_of(node)
    cdef Access extent
    # Whoever closes a queue or forks has asked for what that cancels.
    if load_seq(&failure.collected_in) or failure.root.fault_kind == CANCELLED:
        return 0
    lock(lock_of(node.line))
    cdef Payload payload = None if node.payload == NULL else <Payload>node.payload
    unlock(lock_of(node.line))
    if payload is None:
        return 0
    cdef Footprint footprint = payload.footprint()
    cdef Report report = report_of(failure)
    for held in payload.owners():
        owner = find_owner(held, &extent)
        if owner is not None and footprint.narrow_to_writes(&extent):
            add_lost_writes(owner, &extent, report)
    return 0


cdef list purge():
    """Forget what no longer matters, and return the rest."""
    global kept_by_last_purge
    cdef LostWrites entry
    for key, entry in list(lost.items()):
        if (not entry.has_owner() or entry.first_uncollected() is None) and lost.get(key) is entry:
            del lost[key]
    kept_by_last_purge = len(lost)
    return list(lost.values())


cdef void update_count(int64_t nodes_noted) noexcept:
    global is_counted
    add_seq(&lost_write_count, (len(lost) > 0) - is_counted - nodes_noted)
    is_counted = len(lost) > 0


cdef int note_lost_writes() except -1:
    cdef Node* node
    cdef Node* following
    cdef int64_t count = 0
    with reports.filing:
        node = take_failed()
        try:
            following = node
            while following != NULL:
                note_node(following)
                following = following.next_failed
            if len(lost) > 2 * kept_by_last_purge:  # amortised O(1) for each entry added
                purge()
        finally:
            while node != NULL:
                following = node.next_failed
                release_node(node)
                node, count = following, count + 1
            update_count(count)
    return 0


cdef int raise_lost_write(const Access* accesses, int64_t count, bint writes_read) except -1:
    cdef LostWrites entry
    cdef Report report
    cdef int64_t index
    with reports.filing:
        note_lost_writes()
        entries = purge()
        update_count(0)
        for entry in entries:
            for index in range(count):
                if (writes_read or not accesses[index].writes) and (
                        max(accesses[index].start, entry.start)
                        < min(accesses[index].end, entry.end)):
                    report = entry.first_uncollected()
                    if report is not None:
                        raise report.take_error()
    return 0
