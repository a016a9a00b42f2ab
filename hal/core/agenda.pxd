# What a change to the graph leaves to be done once its lock is released. Working through a list,
# not by recursion, is what lets a chain of any length complete or fail.
from libc.stdint cimport uint64_t

from hal.core.graph cimport Edge, hold_node, Listener, Node
from hal.native.sync cimport store_release


cdef struct Agenda:
    Edge* edges  # to fire
    Node* started  # owned, linked through task.next
    Listener* listeners  # to post, oldest first
    Listener* last_listener
    Node* pruned  # owned, linked through next_failure
    Node* signalled  # owned, linked through next_signalled: they have timelines to release
    Node* old_barrier  # owned
    uint64_t bells
    bint needs_sweep


cdef inline Agenda empty_agenda() noexcept nogil:
    return Agenda(NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, False)


cdef inline void fire_later(Agenda* agenda, Edge* edge, Node* failure) noexcept nogil:
    store_release(&edge.released, 1)
    edge.failure = hold_node(failure)
    edge.next = agenda.edges
    agenda.edges = edge
