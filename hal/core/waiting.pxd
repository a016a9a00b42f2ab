from libc.stdint cimport int64_t

from hal.core.goal cimport Goal
from hal.core.graph cimport Node


cdef bint exiting  # hal's exit handler has begun

# Blocks until any goal is met, and returns its index; or `count` at the deadline. Inside a queued
# call, a wait that could never end is refused.
cdef int64_t wait_for_any(const Goal* goals, int64_t count, int64_t deadline) except -1
cdef bint wait_for_node(Node* node, int64_t deadline) except -1
# Blocks until all goals are met or one has failed, and returns `count`; or at the deadline the
# index of one that is not met.
cdef int64_t wait_for_all(const Goal* goals, int64_t count, int64_t deadline) except -1
# For a caller that waits again after the deadline, and looks for itself whether there is hope.
# It `spins` only the first time.
cdef bint keep_waiting_for(Node* node, int64_t deadline, bint spins) except -1

# The queued call that this thread is in.
cdef void set_current_call(Node* node) noexcept
cdef tuple current_call()  # its name, or None
# Whether it was queued before the exit began. Only such a call may then queue more, so that it can
# finish but cannot go on by queueing itself.
cdef bint is_in_earlier_call() noexcept
