"""The native side of a semaphore: a rising value, and the edges that wait for it."""
from libc.stdlib cimport free, realloc

from hal.core.agenda cimport fire_later
from hal.core.graph cimport allocate_zeroed, Awaited, hold_node, new_serial, timeline_lock
from hal.native.sync cimport add_seq, load_seq, store_seq, swap_seq
from hal.runtime.lock cimport lock, unlock


cdef Timeline* new_timeline(int64_t value) except NULL:
    cdef Timeline* timeline = <Timeline*>allocate_zeroed(sizeof(Timeline))
    timeline.serial = new_serial()
    store_seq(&timeline.signallers, 1)
    store_seq(&timeline.value, value)
    return timeline


cdef bint push_awaited(Timeline* timeline, Awaited awaited) noexcept nogil:
    cdef int64_t at = timeline.awaited_count
    cdef void* grown
    if at == timeline.awaited_capacity:
        grown = realloc(timeline.awaited, (2 * at + 4) * sizeof(Awaited))
        if grown == NULL:
            return False
        timeline.awaited, timeline.awaited_capacity = <Awaited*>grown, 2 * at + 4
    while at and timeline.awaited[(at - 1) // 2].value > awaited.value:
        timeline.awaited[at] = timeline.awaited[(at - 1) // 2]
        at = (at - 1) // 2
    timeline.awaited[at] = awaited
    timeline.awaited_count += 1
    return True


cdef Edge* pop_awaited(Timeline* timeline) noexcept nogil:
    cdef Awaited* heap = timeline.awaited
    cdef Edge* lowest = heap[0].edge
    cdef int64_t at = 0, child, count = timeline.awaited_count - 1
    timeline.awaited_count = count
    while 2 * at + 1 < count:
        child = 2 * at + 1
        child += child + 1 < count and heap[child + 1].value < heap[child].value
        if heap[child].value >= heap[count].value:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = heap[count]
    return lowest


cdef inline void alert_watchers(Timeline* timeline, Agenda* agenda) noexcept nogil:
    if load_seq(&timeline.watchers):
        agenda.bells |= swap_seq(&timeline.watchers, 0)


cdef bint raise_timeline(Timeline* timeline, int64_t value, Agenda* agenda) noexcept nogil:
    """Return false if the value does not rise. A failed timeline ignores signals."""
    cdef bint rises = True
    lock(timeline_lock(timeline))
    if not load_seq(&timeline.failure):
        rises = value > load_seq(&timeline.value)
        if rises:
            while timeline.awaited_count and timeline.awaited[0].value <= value:
                fire_later(agenda, pop_awaited(timeline), NULL)
            store_seq(&timeline.value, value)
            alert_watchers(timeline, agenda)
    unlock(timeline_lock(timeline))
    return rises


cdef void fire_all(Timeline* timeline, Node* failure, Agenda* agenda) noexcept nogil:
    while timeline.awaited_count:
        timeline.awaited_count -= 1
        timeline.awaited[timeline.awaited_count].edge.abandoned = failure == NULL
        fire_later(agenda, timeline.awaited[timeline.awaited_count].edge, failure)


cdef void fail_timeline(Timeline* timeline, Node* failure, Agenda* agenda) noexcept nogil:
    lock(timeline_lock(timeline))
    if not load_seq(&timeline.failure):
        fire_all(timeline, failure, agenda)
        store_seq(&timeline.failure, <int64_t>hold_node(failure))
        alert_watchers(timeline, agenda)
    unlock(timeline_lock(timeline))


cdef bint await_timeline(Timeline* timeline, Edge* edge, Agenda* agenda) noexcept nogil:
    """Return false if there is no memory to wait."""
    cdef bint stored = True
    lock(timeline_lock(timeline))
    if load_seq(&timeline.value) >= edge.source.position:
        fire_later(agenda, edge, NULL)
    elif load_seq(&timeline.failure):
        fire_later(agenda, edge, <Node*>load_seq(&timeline.failure))
    else:
        stored = push_awaited(timeline, Awaited(edge.source.position, edge))
    unlock(timeline_lock(timeline))
    return stored


cdef Node* release_timeline(Timeline* timeline, Agenda* agenda) noexcept nogil:
    if add_seq(&timeline.signallers, -1) > 1:
        return NULL
    cdef Node* failure = <Node*>load_seq(&timeline.failure)
    fire_all(timeline, NULL, agenda)
    free(timeline.awaited)
    free(timeline)
    return failure
