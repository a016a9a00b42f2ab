cimport cython

from hal.core.gated_calls cimport Gate, GatedCalls
from hal.core.graph cimport Node
from hal.core.ledger cimport Handle


# Its node is NULL if the work was done inside the call that queued it.
cdef class Event(Handle):
    cdef list outcome  # holds the result, for a call to fill in; None if there is none
    cdef Gate gate  # one that it cannot complete without, or None; set before others see the event
    cdef object __weakref__


@cython.final
cdef class UserEvent(Event):
    cdef Handle promise
    cdef GatedCalls gated_calls


cdef Event new_event()
cdef UserEvent new_user_event()
cdef object error_of(Node* node)  # of a settled node: retires it, and collects its failure, or None
