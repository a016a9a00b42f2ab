"""Decides when the pool's idle memory goes back to the system. There are three reasons.

The bound: live and idle memory together stay in proportion to the peak of live memory. Their sum
grows only when an allocation finds no idle block, so reuse pays nothing for this.
The cap: idle memory is a small part of what the process may use.
Age: a sweeping thread, which exists only while something is idle, gives back what stays unused.
"""
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uintptr_t
from libc.string cimport strcmp

from hal.host.pages cimport free_address_space, trim_heap
from hal.host.shelves cimport (
    LISTS, SHELVES, Idle, Shelf, give_back_all, heap_returned, held_bytes, idle_bytes, lock_shelf,
    shelves, shelves_in_use, sweep_shelf, unlock_shelf,
)
from hal.native.sync cimport (
    Atomic, add_relaxed, add_seq, load_acquire, load_relaxed, load_seq, name_thread, now,
    pthread_atfork, replace_seq, sleep_while, start_thread, store_relaxed, store_release, store_seq,
    wake,
)
from hal.runtime.tuning cimport (
    ADDRESS_SPACE_FRACTION, HEAP_BLOCK_LIMIT, LIMIT_POLL_NANOSECONDS, MIN_SPARE_BYTES,
    POOL_FRACTION, SHELF_HEAP_BYTES, SPARE_FRACTION, SWEEP_SECONDS, THREAD_ADDRESS_SPACE,
)

from hal.host.capacity import idle_limit


cdef extern from "Python.h":
    int PySys_AddAuditHook(int (*hook)(const char*, PyObject*, void*) noexcept, void*) except -1

cdef int64_t configured_cap = idle_limit(POOL_FRACTION)
cdef Atomic peak_live  # since the pool was last emptied, as seen whenever it grew; relaxed
cdef Atomic returned_at_trim  # heap_returned() when malloc last gave its free pages back; relaxed
cdef Atomic sweep_requests  # the sweeping thread sleeps on it
cdef Atomic other_store  # an IdleStore*; release and acquire
cdef Atomic is_watching_setrlimit


cdef void set_other_store(const IdleStore* store) noexcept nogil:
    store_release(&other_store, <uintptr_t>store)


cdef inline int64_t next_epoch() noexcept nogil:
    return add_relaxed(&shelves.epoch, 1) + 1


cdef void trim_heap_past(int64_t threshold) noexcept nogil:
    """malloc keeps the pages of the blocks that it gets back, and no mapped block can use them."""
    cdef int64_t returned = heap_returned(), before = load_relaxed(&returned_at_trim)
    if returned - before > threshold and replace_seq(&returned_at_trim, before, returned):
        trim_heap()


cdef Idle* take_bytes(Shelf* shelf, int list_number, int64_t* wanted) noexcept nogil:
    """Take blocks off a list, and their sizes off `wanted`, until no more is wanted."""
    lock_shelf(shelf)
    cdef Idle* first = shelf.newest[list_number]
    cdef Idle** link = &first
    while link[0] != NULL and wanted[0] > 0:
        wanted[0] -= link[0].capacity
        link = &link[0].next
    shelf.newest[list_number] = link[0]
    link[0] = NULL
    unlock_shelf(shelf)
    return first


cdef void evict_bytes(int64_t wanted) noexcept nogil:
    """Give back this much idle memory, from the lists that were least recently added to."""
    if wanted <= 0:
        return
    cdef const IdleStore* other = <IdleStore*><uintptr_t>load_acquire(&other_store)
    cdef Shelf* shelf
    cdef Shelf* oldest_shelf
    cdef Idle* idle
    cdef int64_t oldest, shared_bytes
    cdef int index, list_number, oldest_list = 0
    next_epoch()
    while wanted > 0:
        oldest, oldest_shelf = INT64_MAX, NULL
        for index in range(shelves_in_use()):
            shelf = &shelves.each[index]
            lock_shelf(shelf)
            for list_number in range(LISTS):
                idle = shelf.newest[list_number]
                if idle != NULL and idle.epoch <= oldest:
                    oldest, oldest_shelf, oldest_list = idle.epoch, shelf, list_number
            unlock_shelf(shelf)
        shared_bytes = 0 if other == NULL else other.evict(oldest)
        if shared_bytes:
            wanted -= shared_bytes
        elif oldest_shelf != NULL:
            idle = take_bytes(oldest_shelf, oldest_list, &wanted)
            give_back_all(oldest_shelf, idle)
        else:
            break


cdef int64_t excess_bytes(int64_t coming) noexcept nogil:
    cdef int64_t idle = idle_bytes(), held = held_bytes() + coming
    cdef int64_t peak = max(held - idle, load_relaxed(&peak_live))
    return held - peak - max(peak // SPARE_FRACTION, <int64_t>MIN_SPARE_BYTES)


cdef void raise_peak(int64_t lent) noexcept nogil:
    # Eviction lowers what is held first, so in this order a block on its way out is never live.
    cdef int64_t idle = idle_bytes()
    cdef int64_t live = held_bytes() - idle + lent, peak = load_relaxed(&peak_live)
    if live > peak:
        replace_seq(&peak_live, peak, live)  # to lose a race is only to keep less


cdef void enforce_bound() noexcept nogil:
    raise_peak(0)
    evict_bytes(excess_bytes(0))


cdef void note_growth() noexcept nogil:
    next_epoch()
    update_cap()
    enforce_cap()
    enforce_bound()
    trim_heap_past(max(load_relaxed(&peak_live) // 8, <int64_t>SHELF_HEAP_BYTES // 2))


cdef int64_t update_cap() noexcept nogil:
    """Idle memory takes address space that others may need, so under a limit it gets little."""
    cdef int64_t room = free_address_space() // ADDRESS_SPACE_FRACTION - THREAD_ADDRESS_SPACE
    cdef int64_t cap = max(min(configured_cap, room), 0)
    cdef int64_t heap_cap = min(<int64_t>SHELF_HEAP_BYTES, cap // (4 * SHELVES))
    cdef int64_t mapped_cap = cap - SHELVES * heap_cap
    if (load_relaxed(&pool_state.mapped_cap) != mapped_cap
            or load_relaxed(&pool_state.shelf_heap_cap) != heap_cap):
        store_relaxed(&pool_state.mapped_cap, mapped_cap)
        store_relaxed(&pool_state.shelf_heap_cap, heap_cap)
    return cap


cdef void enforce_cap() noexcept nogil:
    evict_bytes(load_relaxed(&shelves.mapped_idle) - load_relaxed(&pool_state.mapped_cap))


cdef int on_audit_event(const char* event, PyObject* _arguments, void* _data) noexcept:
    if event[0] == c"r" and (strcmp(event, "resource.setrlimit") == 0
                             or strcmp(event, "resource.prlimit") == 0):
        # The event comes before the change. With no cap, the next release reads the limits.
        store_relaxed(&pool_state.mapped_cap, 0)
        with nogil:
            empty_pool()
    return 0


cdef int watch_setrlimit() except -1:
    if not load_relaxed(&is_watching_setrlimit) and replace_seq(&is_watching_setrlimit, 0, 1):
        PySys_AddAuditHook(on_audit_event, NULL)
    return 0


cdef bint sweep(int64_t before) noexcept nogil:
    cdef const IdleStore* other = <IdleStore*><uintptr_t>load_acquire(&other_store)
    cdef bint left = other != NULL and other.sweep(before)
    cdef int index
    for index in range(shelves_in_use()):
        left |= sweep_shelf(&shelves.each[index], before)
    if before > 0:
        trim_heap_past(HEAP_BLOCK_LIMIT)
    return left


cdef void* sweep_until_empty(void* requests_at_start) noexcept nogil:
    cdef int64_t period = <int64_t>SWEEP_SECONDS * 1_000_000_000
    cdef int64_t before, due = now() + period, period_start = next_epoch()
    cdef int64_t seen = <uintptr_t>requests_at_start
    name_thread("hal-memory")
    while True:
        sleep_while(&sweep_requests, seen, LIMIT_POLL_NANOSECONDS)
        if update_cap() == 0:  # C code or another process may have set a limit
            before = INT64_MAX
        elif now() >= due:
            before, period_start, due = period_start, next_epoch(), now() + period
        elif load_seq(&sweep_requests) != seen:
            before = 0
        else:
            enforce_cap()
            continue
        seen = load_seq(&sweep_requests)
        if not sweep(before):
            # Whoever shelves a block after the second look also sees the flag down, through the
            # shelf's lock, and starts another thread.
            store_seq(&pool_state.is_sweeping, False)
            if not sweep(0) or not replace_seq(&pool_state.is_sweeping, False, True):
                return NULL


cdef void start_sweeper() noexcept nogil:
    if replace_seq(&pool_state.is_sweeping, False, True) and (
            update_cap() == 0
            or start_thread(sweep_until_empty, <void*><uintptr_t>load_seq(&sweep_requests)) != 0):
        store_seq(&pool_state.is_sweeping, False)
        sweep(INT64_MAX)


cdef void request_sweep() noexcept nogil:
    add_seq(&sweep_requests, 1)
    wake(&sweep_requests, 1)


cdef void empty_pool() noexcept nogil:
    sweep(INT64_MAX)
    store_relaxed(&peak_live, 0)
    request_sweep()  # so that the thread ends


cdef void reset_in_child() noexcept nogil:
    store_relaxed(&peak_live, 0)
    store_seq(&pool_state.is_sweeping, False)


update_cap()
pthread_atfork(NULL, NULL, reset_in_child)
