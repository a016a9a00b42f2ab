from hal.core.graph cimport Line, Node


cdef int retire(Node* node) except -1  # of a settled node; any number of times
cdef void retire_all() noexcept
# The same, and if the line is idle, returns once its work holds no operand any more.
cdef void retire_line(Line* line) noexcept
