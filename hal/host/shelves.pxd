# The pool's idle blocks, in lists by size class. There are eight classes to each doubling. Threads
# have shelves of their own, so that they share no lock.
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free

from hal.native.sync cimport (
    Atomic, LineGap, add_relaxed, load_relaxed, load_seq, replace_seq, store_relaxed, store_release,
)


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(uint64_t)

cdef enum:
    SHELVES = 64
    ADDRESS_BITS = 47  # no process has more address space
    CLASSES = 8 * (ADDRESS_BITS - 8)
    # A shelf has a list for each class, and two more.
    FRAGMENTS = CLASSES  # the idle parts of split blocks, of any size
    DISCARDED = CLASSES + 1  # for the sweeping thread to unmap
    LISTS = CLASSES + 2


# A heap block holds its own record. A mapped one does not, since that would fault a page in.
cdef struct Idle:
    Idle* next
    char* data
    int64_t capacity
    int64_t epoch
    int64_t whole  # its capacity before it was split


# All counts of bytes are relaxed: they steer eviction, and order nothing.
cdef struct Shelf:
    Atomic busy  # a lock on the lists; nothing else is locked under it
    Atomic heap_idle  # written under the lock
    Atomic heap_obtained, heap_returned  # running totals; only the sum over shelves has a meaning
    Idle* newest[LISTS]
    LineGap gap


cdef struct Shelves:
    Atomic threads_seen
    Atomic epoch  # the clock of idle blocks: moves on as the pool grows, and with each sweep
    LineGap gap
    Atomic mapped_held  # live and idle, private and shared
    Atomic mapped_idle
    LineGap other_gap
    Shelf each[SHELVES]


cdef Shelves shelves

cdef void wait_for(Shelf* shelf) noexcept nogil
# Takes the smallest mapped block in these classes from the first shelf that has one.
cdef Idle* take_from_any(int first_class, int last_class, int64_t alignment) noexcept nogil
# Takes the smallest fragment that has room, unless it is many times too large.
cdef Idle* take_fragment(Shelf* shelf, int64_t capacity, int64_t alignment) noexcept nogil
# Joins a fragment with its neighbours. If that makes a block whole, it goes back to its class.
cdef void put_fragment(Shelf* shelf, Idle* fragment) noexcept nogil
cdef void give_back(Shelf* shelf, char* data, int64_t capacity, bint mapped) noexcept nogil
cdef void give_back_all(Shelf* shelf, Idle* idle) noexcept nogil  # a list that is off its shelf
# Gives back the blocks shelved before an epoch, and says whether any others are left.
cdef bint sweep_shelf(Shelf* shelf, int64_t before) noexcept nogil
cdef int64_t idle_bytes() noexcept nogil
cdef int64_t held_bytes() noexcept nogil
cdef int64_t heap_returned() noexcept nogil  # to malloc, since the process started


cdef inline int step_bits(int64_t size) noexcept nogil:
    """The logarithm of the distance between classes at this size: at least that of 64 bytes."""
    return 60 - leading_zeros((size - 1) | 512)


cdef inline int class_of(int64_t size) noexcept nogil:
    cdef int bits = step_bits(size)
    return 8 * (bits - 6) + ((size - 1) >> bits)


cdef inline int64_t round_to_class(int64_t size) noexcept nogil:
    return ((size - 1) | ((<int64_t>1 << step_bits(size)) - 1)) + 1


cdef inline int shelves_in_use() noexcept nogil:
    return min(load_seq(&shelves.threads_seen), <int64_t>SHELVES)


cdef inline int64_t current_epoch() noexcept nogil:
    return load_relaxed(&shelves.epoch)


cdef inline void count_held(int64_t change) noexcept nogil:
    add_relaxed(&shelves.mapped_held, change)


cdef inline void count_idle(int64_t change) noexcept nogil:
    add_relaxed(&shelves.mapped_idle, change)


cdef inline void count_heap_idle(Shelf* shelf, int64_t change) noexcept nogil:
    store_relaxed(&shelf.heap_idle, load_relaxed(&shelf.heap_idle) + change)


cdef inline void lock_shelf(Shelf* shelf) noexcept nogil:
    if not replace_seq(&shelf.busy, False, True):
        wait_for(shelf)


cdef inline void unlock_shelf(Shelf* shelf) noexcept nogil:
    """Wake nobody: waiters are rare, and looking for them is a tenth of a small allocation."""
    store_release(&shelf.busy, False)


cdef inline bint is_mapped(const Idle* idle) noexcept nogil:
    return idle.data != <char*>idle


cdef inline Idle* take(Shelf* shelf, int size_class, int64_t alignment) noexcept nogil:
    lock_shelf(shelf)
    cdef Idle* idle = shelf.newest[size_class]
    if idle == NULL or <uintptr_t>idle.data & (alignment - 1):
        idle = NULL
    else:
        shelf.newest[size_class] = idle.next
        if not is_mapped(idle):
            count_heap_idle(shelf, -idle.capacity)
    unlock_shelf(shelf)
    return idle


cdef inline char* retire_record(Idle* idle) noexcept nogil:
    """Return the block of a record that is on no shelf."""
    cdef char* data = idle.data
    if is_mapped(idle):
        count_idle(-idle.capacity)
        free(idle)
    return data
