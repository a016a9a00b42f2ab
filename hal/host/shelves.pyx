"""The pool's lists of idle blocks, and its counts of bytes."""
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.mman cimport munmap

from hal.native.sync cimport (
    add_relaxed, load_relaxed, now, pthread_atfork, relax, replace_seq, sleep_while, store_relaxed,
)
from hal.runtime.tuning cimport SPIN_NANOSECONDS


cdef void wait_for(Shelf* shelf) noexcept nogil:
    cdef int64_t patience = now() + SPIN_NANOSECONDS
    while load_relaxed(&shelf.busy) or not replace_seq(&shelf.busy, False, True):
        if now() < patience:
            relax()
        else:
            sleep_while(&shelf.busy, True, SPIN_NANOSECONDS)


cdef Idle* take_from_any(int first_class, int last_class, int64_t alignment) noexcept nogil:
    cdef Shelf* shelf
    cdef Idle* idle
    cdef int index, size_class
    for index in range(shelves_in_use()):
        shelf = &shelves.each[index]
        lock_shelf(shelf)
        for size_class in range(first_class, min(last_class + 1, <int>CLASSES)):
            idle = shelf.newest[size_class]
            if idle != NULL and not <uintptr_t>idle.data & (alignment - 1):
                shelf.newest[size_class] = idle.next
                unlock_shelf(shelf)
                return idle
        unlock_shelf(shelf)
    return NULL


cdef void give_back(Shelf* shelf, char* data, int64_t capacity, bint mapped) noexcept nogil:
    if mapped:
        munmap(data, capacity)
        count_held(-capacity)
    else:
        free((<char**>data)[-1])
        add_relaxed(&shelf.heap_returned, capacity)


cdef int64_t give_back_all(Shelf* shelf, Idle* idle) noexcept nogil:
    cdef Idle* following
    cdef int64_t heap_bytes = 0
    while idle != NULL:
        following = idle.next
        if is_mapped(idle):
            give_back(shelf, idle.data, idle.capacity, True)
            retire_record(idle)
        else:
            heap_bytes += idle.capacity
            give_back(shelf, idle.data, idle.capacity, False)
        idle = following
    if heap_bytes:
        lock_shelf(shelf)
        count_heap_idle(shelf, -heap_bytes)
        unlock_shelf(shelf)
    return heap_bytes


cdef bint sweep_shelf(Shelf* shelf, int64_t before, int64_t* heap_bytes) noexcept nogil:
    cdef Idle* stale[LISTS]
    cdef Idle** link
    cdef int list_number
    cdef bint left = False
    lock_shelf(shelf)
    for list_number in range(LISTS):
        link = &shelf.newest[list_number]
        while link[0] != NULL and link[0].epoch >= before:
            link = &link[0].next
            left = True
        stale[list_number] = link[0]
        link[0] = NULL
    unlock_shelf(shelf)
    for list_number in range(LISTS):
        heap_bytes[0] += give_back_all(shelf, stale[list_number])
    return left


cdef int64_t idle_bytes() noexcept nogil:
    cdef int64_t total = load_relaxed(&shelves.mapped_idle)
    cdef int index
    for index in range(shelves_in_use()):
        total += load_relaxed(&shelves.each[index].heap_idle)
    return total


cdef int64_t held_bytes() noexcept nogil:
    cdef int64_t total = load_relaxed(&shelves.mapped_held)
    cdef int index
    for index in range(shelves_in_use()):
        total += load_relaxed(&shelves.each[index].heap_obtained)
        total -= load_relaxed(&shelves.each[index].heap_returned)
    return total


cdef void start_child_empty() noexcept nogil:
    """Drop the idle blocks, whose pages the child would have to copy.

    No lock is taken before the fork, so none can be taken in the wrong order. A shelf that
    another thread was changing is abandoned instead.
    """
    cdef Shelf* shelf
    cdef int64_t heap_bytes = 0
    cdef int index
    for index in range(shelves_in_use()):
        shelf = &shelves.each[index]
        if load_relaxed(&shelf.busy) == 0:
            sweep_shelf(shelf, current_epoch() + 1, &heap_bytes)
        add_relaxed(&shelf.heap_returned, load_relaxed(&shelf.heap_idle))
        store_relaxed(&shelf.heap_idle, 0)
        memset(shelf.newest, 0, sizeof(shelf.newest))
        unlock_shelf(shelf)
    count_held(-load_relaxed(&shelves.mapped_idle))
    store_relaxed(&shelves.mapped_idle, 0)


pthread_atfork(NULL, NULL, start_child_empty)
