from hal.core.graph cimport Node


cdef int retire(Node* node) except -1  # of a settled node; any number of times
cdef void retire_all() noexcept
