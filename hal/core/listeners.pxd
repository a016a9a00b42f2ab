from hal.core.graph cimport Node
from hal.runtime.service cimport Strand


# Calls `function` on a service thread once the node settles. False if it has settled already.
cdef bint listen(Node* node, object function, Strand* strand) except -1
cdef void stop_listening(Node* node, object function) noexcept
cdef int run_listener(object function) except -1
