"""The pool's lists of idle blocks, and its counts of bytes."""
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.mman cimport munmap

from hal.native.sync cimport (
    add_relaxed, load_relaxed, now, pthread_atfork, relax, replace_seq, sleep_while, store_relaxed,
)
from hal.runtime.tuning cimport MAX_FRAGMENTS, MAX_SPLIT_RATIO, SPIN_NANOSECONDS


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


cdef Idle* take_fragment(Shelf* shelf, int64_t capacity, int64_t alignment) noexcept nogil:
    cdef Idle** link = &shelf.newest[<int>FRAGMENTS]
    cdef Idle** best = NULL
    cdef Idle* fragment = NULL
    cdef int64_t largest = MAX_SPLIT_RATIO * capacity
    lock_shelf(shelf)
    while link[0] != NULL:
        if capacity <= link[0].capacity <= largest and not (
                <uintptr_t>link[0].data & (alignment - 1)):
            best, largest = link, link[0].capacity
        link = &link[0].next
    if best != NULL:
        fragment = best[0]
        best[0] = fragment.next
    unlock_shelf(shelf)
    return fragment


cdef void put_fragment(Shelf* shelf, Idle* fragment) noexcept nogil:
    cdef Idle** link = &shelf.newest[<int>FRAGMENTS]
    cdef Idle* other
    cdef Idle* absorbed = NULL
    cdef Idle* surplus = NULL
    cdef int count = 1
    lock_shelf(shelf)
    while link[0] != NULL:
        other = link[0]
        if other.whole == fragment.whole and (other.data + other.capacity == fragment.data
                                              or fragment.data + fragment.capacity == other.data):
            fragment.data = min(fragment.data, other.data)
            fragment.capacity += other.capacity
            link[0] = other.next
            other.next, absorbed = absorbed, other
        elif count == MAX_FRAGMENTS:
            surplus, link[0] = other, NULL
        else:
            link = &other.next
            count += 1
    link = &shelf.newest[class_of(fragment.whole) if fragment.capacity == fragment.whole
                         else <int>FRAGMENTS]
    fragment.next, fragment.epoch = link[0], current_epoch()
    link[0] = fragment
    unlock_shelf(shelf)
    while absorbed != NULL:
        other, absorbed = absorbed, absorbed.next
        free(other)
    give_back_all(shelf, surplus)


cdef void give_back(Shelf* shelf, char* data, int64_t capacity, bint mapped) noexcept nogil:
    if mapped:
        munmap(data, capacity)
        count_held(-capacity)
    else:
        free((<char**>data)[-1])
        add_relaxed(&shelf.heap_returned, capacity)


cdef void give_back_all(Shelf* shelf, Idle* idle) noexcept nogil:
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


cdef bint sweep_shelf(Shelf* shelf, int64_t before) noexcept nogil:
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
        give_back_all(shelf, stale[list_number])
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
    return total - heap_returned()


cdef int64_t heap_returned() noexcept nogil:
    cdef int64_t total = 0
    cdef int index
    for index in range(shelves_in_use()):
        total += load_relaxed(&shelves.each[index].heap_returned)
    return total


cdef void start_child_empty() noexcept nogil:
    """Drop the idle blocks, whose pages the child would have to copy.

    No lock is taken before the fork, so none can be taken in the wrong order. A shelf that
    another thread was changing is abandoned instead.
    """
    cdef Shelf* shelf
    cdef int index
    for index in range(shelves_in_use()):
        shelf = &shelves.each[index]
        if load_relaxed(&shelf.busy) == 0:
            sweep_shelf(shelf, current_epoch() + 1)
        add_relaxed(&shelf.heap_returned, load_relaxed(&shelf.heap_idle))
        store_relaxed(&shelf.heap_idle, 0)
        memset(shelf.newest, 0, sizeof(shelf.newest))
        unlock_shelf(shelf)
    count_held(-load_relaxed(&shelves.mapped_idle))
    store_relaxed(&shelves.mapped_idle, 0)


pthread_atfork(NULL, NULL, start_child_empty)
