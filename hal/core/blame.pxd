from hal.core.agenda cimport Agenda
from hal.core.graph cimport Line, Node
from hal.core.run cimport FaultKind


# All but collect need the line's lock.
cdef void fail_as_root(Node* node, Agenda* agenda) noexcept nogil
cdef void fail_because(Node* node, FaultKind kind, const char* why, Agenda* agenda) noexcept nogil
cdef void fail_after(Node* node, Node* failure, Agenda* agenda) noexcept nogil  # a wait failed
cdef void share_failure(Node* node, Node* failure) noexcept nogil  # one of the same line
# Fails the node if `failure`, or any if that is NULL, came before it in its line and had not been
# collected when it was submitted.
cdef void inherit(Node* node, Node* failure) noexcept nogil
cdef void prune_failures(Line* line, Agenda* agenda, bint thorough) noexcept nogil
cdef void refresh_blocked(Line* line) noexcept nogil
cdef void collect(Node* failure) noexcept nogil
