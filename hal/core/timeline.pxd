from libc.stdint cimport int64_t

from hal.core.agenda cimport Agenda
from hal.core.graph cimport Edge, Node, Timeline


cdef Timeline* new_timeline(int64_t value) except NULL
# Each takes the timeline's lock.
cdef bint raise_timeline(Timeline* timeline, int64_t value, Agenda* agenda) noexcept nogil
cdef void fail_timeline(Timeline* timeline, Node* failure, Agenda* agenda) noexcept nogil
cdef bint await_timeline(Timeline* timeline, Edge* edge, Agenda* agenda) noexcept nogil
# Returns the timeline's failure, if it went with its last signaller, for the caller to release.
cdef Node* release_timeline(Timeline* timeline, Agenda* agenda) noexcept nogil
