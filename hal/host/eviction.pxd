from libc.stdint cimport int64_t

from hal.host.shelves cimport shelves
from hal.native.sync cimport Atomic, load_relaxed


# Read by every allocation and release, and seldom written. Relaxed.
cdef struct PoolState:
    Atomic shelf_heap_cap, mapped_cap  # the cap on idle memory, divided up
    Atomic is_sweeping  # whether the sweeping thread exists

cdef PoolState pool_state

# Shared memory keeps its idle blocks itself, under the pool's bounds and by its clock. Any function
# below may call these, so it must be called without that store's locks.
cdef struct IdleStore:
    # Frees what has been idle since before `epoch`, and says whether any other block is idle.
    bint (*sweep)(int64_t epoch) noexcept nogil
    # Frees the block that has been idle longest, if since before `epoch`, and returns its size.
    int64_t (*evict)(int64_t epoch) noexcept nogil

cdef void set_other_store(const IdleStore* store) noexcept nogil
# How much more than its bound the pool would hold with `coming` more live bytes.
cdef int64_t excess_bytes(int64_t coming) noexcept nogil
# `lent` of the pool's idle bytes are live in other processes. This one calls no other store.
cdef void raise_peak(int64_t lent) noexcept nogil
cdef void enforce_bound() noexcept nogil  # call once the pool holds more
cdef void note_growth() noexcept nogil  # the same, and reads the limits anew
cdef void enforce_cap() noexcept nogil
cdef int64_t update_cap() noexcept nogil  # looks at the process's limits, and returns the cap
cdef void start_sweeper() noexcept nogil
cdef void request_sweep() noexcept nogil  # of blocks with a negative epoch
cdef void empty_pool() noexcept nogil
cdef int watch_setrlimit() except -1  # from this call on, resource.setrlimit empties the pool


cdef inline void sweep_later() noexcept nogil:
    if not load_relaxed(&pool_state.is_sweeping):
        start_sweeper()


cdef inline bint may_stay_idle(int64_t capacity) noexcept nogil:
    if capacity > load_relaxed(&pool_state.mapped_cap):
        update_cap()
    return capacity <= load_relaxed(&pool_state.mapped_cap)


cdef inline void note_mapped_idle() noexcept nogil:
    if load_relaxed(&shelves.mapped_idle) > load_relaxed(&pool_state.mapped_cap):
        enforce_cap()
    sweep_later()
