from libc.stdint cimport int64_t

from hal.core.graph cimport is_reached, is_settled, Node, Timeline


# A node to settle, a value to reach, or with neither nothing. The waiter keeps it alive.
cdef struct Goal:
    Node* node
    Timeline* timeline
    int64_t value

cdef bint exiting  # hal's exit handler has begun

# Blocks until any goal is met, and returns its index; or `count` at the deadline.
cdef int64_t wait_for_any(const Goal* goals, int64_t count, int64_t deadline) except -1
cdef bint wait_for_node(Node* node, int64_t deadline) except -1

# The queued call that this thread is in.
cdef void set_current_call(Node* node) noexcept
cdef tuple current_call()  # its name, or None


cdef inline bint is_met(const Goal* goal) noexcept nogil:
    if goal.timeline != NULL:
        return is_reached(goal.timeline, goal.value)
    return goal.node == NULL or is_settled(goal.node)
