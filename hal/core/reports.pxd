cimport cython
from libc.stdint cimport int64_t

from hal.core.graph cimport Node


# What Python knows of one failure. It may outlive the failure's node.
@cython.final
cdef class Report:
    cdef str what
    cdef object cause
    cdef Node* node  # borrowed, and NULL once the node has gone. `filing` guards this and the next
    cdef bint was_collected  # if the node has gone

    cdef bint is_collected(self) noexcept
    cdef object take_error(self)  # collects it, and returns a new ExecutionError


cdef object filing  # a reentrant lock

cdef Report report_of(Node* failure)
cdef int file_report(Node* root, str what, object cause) except -1  # the first one stays
cdef int report_fault(Node* root) except -1  # from its run, unless it has a report
# Collects a failure and returns a new ExecutionError for it.
cdef object collect_error(Node* failure)
cdef int tell_if_untold(Node* root) except -1
cdef int drop_report(Node* root) except -1
cdef int tell_all_untold() except -1
cdef int leave_telling_to_parent() except -1
cdef object signal_error(int64_t value, int64_t current)
cdef object to_exception(object error)
cdef int log_error(str message, object error) except -1
