"""Lists of events and timepoints, and waiting for all or any of one."""
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t

from hal.core.checks cimport to_deadline
from hal.core.event cimport error_of, Event
from hal.core.goal cimport Goal, is_met
from hal.core.semaphore cimport error_at, Semaphore, Timepoint
from hal.core.waiting cimport wait_for_all, wait_for_any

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


cdef Goal* goals_of(tuple listed) except NULL:
    cdef Goal* goals = <Goal*>PyMem_Malloc(len(listed) * sizeof(Goal))
    cdef int64_t index
    if goals == NULL:
        raise MemoryError()
    for index in range(len(listed)):
        goals[index] = goal_of(listed[index])
    return goals


def wait_all(items, timeout=None):
    """Block until every event and timepoint in `items` is done, or one of them has failed."""
    cdef tuple listed = to_wait_list(items, "items")
    cdef int64_t index, late, count = len(listed), deadline = to_deadline(timeout)
    cdef Goal* goals = goals_of(listed)
    try:
        late = wait_for_all(goals, count, deadline)
        for index in range(count):
            if is_met(goals + index):
                raise_if_failed(goals[index])
    finally:
        PyMem_Free(goals)
    if late < count:
        raise TimeoutError(f"{listed[late]!r} is not done after {timeout} s")


def wait_any(items, timeout=None):
    """Block until an event or timepoint in `items` is done, and return the first such index.

    If that one failed, raise its ExecutionError.
    """
    cdef tuple listed = to_wait_list(items, "items")
    cdef int64_t index, count = len(listed), deadline = to_deadline(timeout)
    if count == 0:
        raise InvalidArgumentError("items is empty, so the wait would never end")
    cdef Goal* goals = goals_of(listed)
    try:
        index = wait_for_any(goals, count, deadline)
    finally:
        PyMem_Free(goals)
    if index == count:
        raise TimeoutError(f"none of {count} events and timepoints is done after {timeout} s")
    raise_if_failed(goal_of(listed[index]))
    return index
