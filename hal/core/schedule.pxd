from hal.core.agenda cimport Agenda
from hal.core.graph cimport Edge, Line, Node
from hal.core.run cimport FaultKind
from hal.runtime.inboxes cimport Task


# With the line's lock:
cdef void link(Node* node) noexcept nogil
cdef void follow(Edge* edge, Node* source, Agenda* agenda) noexcept nogil  # the source's line's
cdef void advance(Node* node, Agenda* agenda) noexcept nogil
cdef void tidy(Line* line, Agenda* agenda) noexcept nogil

# With no lock. The caller holds a reference to the node.
cdef void carry_out(Agenda* agenda) noexcept nogil
# Ends a node's submission, and carries out the agenda.
cdef void set_off(Node* node, Agenda* agenda, bint may_run_here) noexcept nogil
cdef void mark_running(Node* node) noexcept nogil
cdef bint finish(Node* node, bint failed) noexcept nogil  # false if it had finished already
# Fails a node that has not started. If that `was_asked_for`, it is never logged.
cdef bint cancel(Node* node, FaultKind kind, const char* why, bint was_asked_for) noexcept nogil
cdef Task* run_commands(Task* task) noexcept nogil
