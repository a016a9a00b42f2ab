"""Lists of events and timepoints, and waiting for all or any of one."""
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t

from hal.core.checks cimport to_deadline
from hal.core.event cimport error_of, Event
from hal.core.goal cimport Goal, is_met
from hal.core.graph cimport FAILED
from hal.core.semaphore cimport error_at, Semaphore, Timepoint
from hal.core.waiting cimport wait_for_any
from hal.native.sync cimport load_seq, now
from hal.runtime.tuning cimport POLL_NANOSECONDS

from hal.core.errors import InvalidArgumentError


cdef tuple to_wait_list(object items, const char* name):
    if items is None:
        return ()
    if isinstance(items, (Timepoint, Event)):
        return (items,)
    cdef tuple listed = tuple(items) if hasattr(type(items), "__iter__") else (items,)
    for item in listed:
        if not isinstance(item, (Timepoint, Event)):
            hint = ": pass semaphore.at(value)" if isinstance(item, Semaphore) else ""
            raise TypeError(
                f"{name.decode()} takes events and timepoints, not {type(item).__name__}{hint}")
    return listed


cdef Goal goal_of(object item) noexcept:
    if isinstance(item, Event):
        return Goal((<Event>item).node, NULL, 0)
    return Goal(NULL, (<Timepoint>item).semaphore.timeline, (<Timepoint>item).value)


cdef int raise_if_failed(Goal goal) except -1:
    """Retire a goal that has been met."""
    if goal.node != NULL or goal.timeline != NULL:
        error = error_of(goal.node) if goal.node != NULL else error_at(goal.timeline, goal.value)
        if error is not None:
            raise error
    return 0


def wait_all(items, timeout=None):
    """Block until every event and timepoint in `items` is done, or one of them has failed."""
    cdef tuple listed = to_wait_list(items, "items")
    cdef int64_t deadline = to_deadline(timeout)
    cdef Goal goal, other
    for item in reversed(listed):  # the last is likely to end last, which makes one sleep do
        goal = goal_of(item)
        while wait_for_any(&goal, 1, min(deadline, now() + 2 * <int64_t>POLL_NANOSECONDS)) != 0:
            for other_item in listed:
                other = goal_of(other_item)
                if is_met(&other):
                    raise_if_failed(other)
            if now() >= deadline:
                raise TimeoutError(f"{item!r} is not done after {timeout} s")
        if goal.node != NULL and load_seq(&goal.node.status) == FAILED or (
                goal.timeline != NULL and load_seq(&goal.timeline.value) < goal.value):
            break
    for item in listed:
        goal = goal_of(item)
        if is_met(&goal):
            raise_if_failed(goal)


def wait_any(items, timeout=None):
    """Block until an event or timepoint in `items` is done, and return the first such index.

    If that one failed, raise its ExecutionError.
    """
    cdef tuple listed = to_wait_list(items, "items")
    cdef int64_t index, count = len(listed), deadline = to_deadline(timeout)
    if count == 0:
        raise InvalidArgumentError("items is empty, so the wait would never end")
    cdef Goal* goals = <Goal*>PyMem_Malloc(count * sizeof(Goal))
    if goals == NULL:
        raise MemoryError()
    try:
        for index in range(count):
            goals[index] = goal_of(listed[index])
        index = wait_for_any(goals, count, deadline)
    finally:
        PyMem_Free(goals)
    if index == count:
        raise TimeoutError(f"none of {count} events and timepoints is done after {timeout} s")
    raise_if_failed(goal_of(listed[index]))
    return index
