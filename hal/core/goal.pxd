from libc.stdint cimport int64_t

from hal.core.graph cimport is_reached, is_settled, Node, Timeline


# A node to settle, a value to reach, or with neither nothing. The waiter keeps it alive.
cdef struct Goal:
    Node* node
    Timeline* timeline
    int64_t value


cdef inline bint is_met(const Goal* goal) noexcept nogil:
    if goal.timeline != NULL:
        return is_reached(goal.timeline, goal.value)
    return goal.node == NULL or is_settled(goal.node)
