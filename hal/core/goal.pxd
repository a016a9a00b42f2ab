from libc.stdint cimport int64_t

from hal.core.graph cimport FAILED, is_reached, is_settled, Node, Timeline
from hal.native.sync cimport load_seq


# A node to settle, a value to reach, or with neither nothing. The waiter keeps it alive.
cdef struct Goal:
    Node* node
    Timeline* timeline
    int64_t value


cdef inline bint is_met(const Goal* goal) noexcept nogil:
    if goal.timeline != NULL:
        return is_reached(goal.timeline, goal.value)
    return goal.node == NULL or is_settled(goal.node)


cdef inline bint is_lost(const Goal* goal) noexcept nogil:
    """Whether it was met by a failure."""
    if goal.timeline != NULL:
        return load_seq(&goal.timeline.failure) != 0 and load_seq(&goal.timeline.value) < goal.value
    return goal.node != NULL and load_seq(&goal.node.status) == FAILED
