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
from hal.core.intervals cimport add_interval, find_conflicts, Interval, Intervals, remove_interval
from hal.core.memory cimport Adopted, Memory
from hal.core.operand cimport access_to
from hal.core.payload cimport Payload
from hal.core.reports cimport Report, report_of
from hal.core.run cimport CANCELLED
from hal.core.tensors cimport is_tensor, TensorStorage
from hal.native.sync cimport add_seq, load_seq
from hal.runtime.lock cimport lock, unlock

from weakref import ref

import numpy as np

cnp.import_array()

cdef dict lost = {}  # a LostWrites by the id of its owner
cdef Intervals ranges  # of those entries
cdef int64_t uses_until_purge = 0  # a purge looks at every entry, so it waits for as many uses
cdef bint is_counted = False  # whether `lost` adds 1 to lost_write_count


@cython.final
@cython.internal
cdef class LostWrites:
    """One range that covers the lost writes to one object's bytes, and the failures behind them."""

    cdef Interval interval
    cdef object key
    cdef dict reports  # used as an ordered set
    cdef object weak_owner
    cdef object owner  # only if it takes no weak reference, as a bytearray does not

    cdef Report find_report(self):
        """Return the first failure that nobody has collected, or None if the entry can go."""
        if Py_REFCNT(self.owner) == 1 if self.weak_owner is None else self.weak_owner() is None:
            return None
        while self.reports:
            report = next(iter(self.reports))
            if not (<Report>report).is_collected():
                return report
            self.reports.pop(report, None)
        return None


cdef int forget(LostWrites entry) except -1:
    remove_interval(&ranges, &entry.interval)
    if lost.get(entry.key) is entry:  # a finalizer may have called hal meanwhile
        del lost[entry.key]
    return 0


cdef object base_of_any(object held):
    """Return the object that `held` has its bytes from, or None."""
    if type(held) is tuple:
        return (<tuple>held)[0]
    if isinstance(held, Exported):
        return (<Exported>held).export.obj if <PyObject*>(<Exported>held).export.obj else None
    if isinstance(held, Memory):
        return (<Memory>held).owner
    if isinstance(held, Adopted):
        return (<Adopted>held).owner
    if isinstance(held, TensorStorage):
        return (<TensorStorage>held).storage
    if isinstance(held, memoryview):
        return held.obj
    if is_tensor(held):
        return held.untyped_storage()
    base = getattr(held, "base", None)  # an ndarray has one, as has what as_strided puts under it
    return base if cnp.PyArray_Check(held) or cnp.PyArray_Check(base) else None


cdef object find_owner(object held):
    """Return the object that lasts as long as some bytes do: their views may come and go."""
    owner = None
    while held is not None:
        if type(held).__weakrefoffset__ or isinstance(held, bytearray):
            owner = held
        held = base_of_any(held)
    return owner


cdef bint find_extent(object held, Access* extent) except -1:
    """Store the range of what a command holds, or return false if that is no operand."""
    while type(held) is tuple:
        held = (<tuple>held)[0]
    if isinstance(held, TensorStorage):
        extent[0] = Access((<TensorStorage>held).start, (<TensorStorage>held).end, False)
    elif isinstance(held, Memory):
        extent[0] = Access((<Memory>held).address, (<Memory>held).address + (<Memory>held).size,
                           False)
    elif isinstance(held, memoryview) or cnp.PyArray_Check(held):
        extent[0] = access_to(np.asarray(held), False)
    else:
        return False
    return True


cdef int add_lost_writes(object owner, const Access* written, Report report) except -1:
    key = <object><uint64_t><PyObject*>owner
    cdef LostWrites entry = lost.get(key)
    if entry is not None and entry.find_report() is None:
        forget(entry)
        entry = None
    if entry is None:
        entry = LostWrites.__new__(LostWrites)
        entry.key, entry.reports = key, {report: None}
        entry.interval.access = Access(written.start, written.end, True)
        entry.interval.owner = <void*>entry
        if type(owner).__weakrefoffset__:
            entry.weak_owner = ref(owner)
        else:
            entry.owner = owner
    entry = lost.setdefault(key, entry)
    remove_interval(&ranges, &entry.interval)
    entry.interval.access.start = min(entry.interval.access.start, written.start)
    entry.interval.access.end = max(entry.interval.access.end, written.end)
    add_interval(&ranges, &entry.interval)
    entry.reports[report] = None
    return count_use()


cdef int count_use() except -1:
    """Forget what no longer matters, at a cost of amortised O(1) for each use."""
    global uses_until_purge
    cdef LostWrites entry
    uses_until_purge -= 1
    if uses_until_purge < 0:
        for entry in list(lost.values()):
            if entry.find_report() is None:
                forget(entry)
        uses_until_purge = len(lost)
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
        if find_extent(held, &extent) and footprint.narrow_to_writes(&extent):
            owner = find_owner(held)
            if owner is not None:
                add_lost_writes(owner, &extent, report)
    return 0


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
        finally:
            while node != NULL:
                following = node.next_failed
                release_node(node)
                node, count = following, count + 1
            update_count(count)
    return 0


cdef int raise_lost_write(const Access* accesses, int64_t count, bint writes_read) except -1:
    cdef LostWrites entry
    cdef Interval* found
    cdef int64_t index
    with reports.filing:
        note_lost_writes()
        try:
            for index in range(count):
                while ((writes_read or not accesses[index].writes)
                       and accesses[index].start < accesses[index].end
                       and find_conflicts(&ranges, accesses + index, &found, 1)):
                    entry = <LostWrites>found.owner
                    report = entry.find_report()
                    if report is not None:
                        raise report.take_error()
                    forget(entry)
        finally:
            count_use()
            update_count(0)
    return 0
