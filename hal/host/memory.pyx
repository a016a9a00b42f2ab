"""The process's pool of host memory, which keeps freed blocks so that their pages stay warm.

Sizes are rounded up to classes, eight to each doubling. A freed block goes on the shelf of the
thread that freed it, so threads share no lock. A sweeping thread exists only while something is
idle, and gives back what has not been used again.
"""
from libc.stdint cimport INT64_MAX, int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from posix.mman cimport (
    MADV_DONTNEED, MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE,
    madvise, mincore, mmap, munmap,
)

from hal.native.sync cimport (
    Atomic, LineGap, add_relaxed, add_seq, load_acquire, load_relaxed, load_seq, name_thread, now,
    pthread_atfork, relax, replace_seq, sleep_while, start_thread, store_release, store_seq, wake,
)
from hal.runtime.tuning cimport (
    HEAP_BLOCK_LIMIT, POOL_FRACTION, RESIDENCY_CHECK_BYTES, SHELF_HEAP_BYTES, SPIN_NANOSECONDS,
    SWEEP_SECONDS,
)

from hal.core.errors import ResourceExhaustedError
from hal.host.capacity import idle_limit


cdef extern from "pages.h" nogil:
    int thread_number "hal_thread_number"
    void trim_heap "hal_trim_heap"()
    int leading_zeros "__builtin_clzll"(uint64_t)

cdef extern from "<unistd.h>" nogil:
    int getpagesize()

cdef enum:
    SHELVES = 64
    ADDRESS_BITS = 47  # no process has more address space
    CLASSES = 8 * (ADDRESS_BITS - 8)
    RESIDENCY_SAMPLES = 4


# A heap block holds its own record. A mapped one does not, since that would fault a page in.
cdef struct Idle:
    Idle* next
    char* data
    int64_t capacity
    int64_t epoch


cdef struct Shelf:
    Atomic busy  # a lock on the rest; nothing else is locked under it
    int64_t heap_bytes
    Idle* newest[CLASSES]
    LineGap gap


cdef Shelf shelves[SHELVES]
cdef Atomic threads_seen
cdef Atomic mapped_bytes  # idle; changed before a block is shelved and after it is taken
cdef Atomic eviction_cursor
cdef Atomic epoch
cdef Atomic sweeping  # whether the sweeping thread exists
cdef Atomic emptyings  # the sweeping thread sleeps on it
cdef Atomic other_store  # a Sweeper; release and acquire

cdef int64_t page_size = getpagesize()
cdef int64_t huge_page_size = page_size * (page_size // 8)  # what one page of entries maps
cdef int64_t limit = idle_limit(POOL_FRACTION)
cdef int64_t shelf_heap_limit = min(<int64_t>SHELF_HEAP_BYTES, limit // (4 * SHELVES))
cdef int64_t mapped_limit = limit - SHELVES * shelf_heap_limit


cdef void wait_for(Shelf* shelf) noexcept nogil:
    cdef int64_t patience = now() + SPIN_NANOSECONDS
    while load_relaxed(&shelf.busy) or not replace_seq(&shelf.busy, False, True):
        if now() < patience:
            relax()
        else:
            sleep_while(&shelf.busy, True, SPIN_NANOSECONDS)


cdef inline void lock(Shelf* shelf) noexcept nogil:
    if not replace_seq(&shelf.busy, False, True):
        wait_for(shelf)


cdef inline void unlock(Shelf* shelf) noexcept nogil:
    """Wake nobody: waiters are rare, and looking for them is a tenth of a small allocation."""
    store_release(&shelf.busy, False)


cdef inline int step_bits(int64_t size) noexcept nogil:
    """The logarithm of the distance between classes at this size."""
    return 60 - leading_zeros((size - 1) | (8 * CACHE_LINE))


cdef inline int class_of(int64_t size) noexcept nogil:
    cdef int bits = step_bits(size)
    return 8 * (bits - 6) + ((size - 1) >> bits)


cdef inline int64_t round_up(int64_t size, int64_t multiple) noexcept nogil:
    return (size + multiple - 1) & -multiple


cdef int64_t rounded_size(int64_t size) noexcept nogil:
    if <uint64_t>size >= (<uint64_t>1 << ADDRESS_BITS):
        return -1
    if size > mapped_limit and size > HEAP_BLOCK_LIMIT:  # never pooled
        return round_up(size, page_size)
    size = max(size, 1)
    return round_up(size, <int64_t>1 << step_bits(size))


cdef inline Shelf* own_shelf() noexcept nogil:
    global thread_number
    if thread_number == 0:
        thread_number = 1 + add_seq(&threads_seen, 1) % SHELVES
    return &shelves[thread_number - 1]


cdef inline int shelves_in_use() noexcept nogil:
    return min(load_seq(&threads_seen), <int64_t>SHELVES)


cdef char* from_heap(int64_t capacity, int64_t alignment) noexcept nogil:
    """Align by hand, which is several times faster than posix_memalign."""
    cdef char* start = <char*>malloc(capacity + alignment)
    if start == NULL:
        return NULL
    cdef char* data = <char*>((<uintptr_t>start + alignment) & -<uintptr_t>alignment)
    (<char**>data)[-1] = start
    return data


cdef char* from_system(int64_t capacity, int64_t alignment) noexcept nogil:
    cdef bint huge = capacity >= huge_page_size
    alignment = max(alignment, huge_page_size if huge else page_size)
    cdef int64_t length = round_up(capacity, page_size)
    cdef int64_t slack = alignment - page_size
    cdef char* start = <char*>mmap(NULL, length + slack, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if start == MAP_FAILED:
        return NULL
    cdef int64_t head = -<uintptr_t>start & (alignment - 1)
    if head:
        munmap(start, head)
    if slack > head:
        munmap(start + head + length, slack - head)
    if huge:
        madvise(start + head, length, MADV_HUGEPAGE)
    return start + head


cdef inline char* obtain(int64_t capacity, int64_t alignment) noexcept nogil:
    if capacity > HEAP_BLOCK_LIMIT:
        return from_system(capacity, alignment)
    return from_heap(capacity, alignment)


cdef void give_back(char* data, int64_t capacity) noexcept nogil:
    if capacity > HEAP_BLOCK_LIMIT:
        munmap(data, capacity)
    else:
        free((<char**>data)[-1])


cdef inline char* retire_record(Idle* idle) noexcept nogil:
    """Return the block of a record that is on no shelf."""
    cdef char* data = idle.data
    if idle.capacity > HEAP_BLOCK_LIMIT:
        uncount_idle(idle.capacity)
        free(idle)
    return data


cdef inline Idle* take(Shelf* shelf, int size_class, int64_t alignment) noexcept nogil:
    lock(shelf)
    cdef Idle* idle = shelf.newest[size_class]
    if idle == NULL or <uintptr_t>idle.data & (alignment - 1):
        idle = NULL
    else:
        shelf.newest[size_class] = idle.next
        if idle.capacity <= HEAP_BLOCK_LIMIT:
            shelf.heap_bytes -= idle.capacity
    unlock(shelf)
    return idle


cdef Idle* take_from_any(int size_class, int64_t alignment) noexcept nogil:
    cdef Idle* idle
    cdef int index
    for index in range(shelves_in_use()):
        idle = take(&shelves[index], size_class, alignment)
        if idle != NULL:
            return idle
    return NULL


cdef bint acquire_block(Block* block, int64_t size, int64_t alignment) noexcept nogil:
    if alignment > page_size and size >= 0:  # the heap would waste the whole alignment
        size = max(size, HEAP_BLOCK_LIMIT + 1)
    alignment = max(alignment, <int64_t>CACHE_LINE)
    cdef int64_t capacity = rounded_size(size)
    block.data = NULL
    if capacity < 0:
        return False
    cdef Idle* idle = take(own_shelf(), class_of(capacity), alignment) if (
        capacity <= mapped_limit) else NULL
    if idle == NULL and HEAP_BLOCK_LIMIT < capacity <= mapped_limit:
        idle = take_from_any(class_of(capacity), alignment)
    block.capacity = capacity
    block.is_shared = False
    block.is_zero = idle == NULL and capacity > HEAP_BLOCK_LIMIT
    block.data = obtain(capacity, alignment) if idle == NULL else retire_record(idle)
    if block.data == NULL:
        empty_pool()
        block.data = obtain(capacity, alignment)
    return block.data != NULL


cdef bint evict_one() noexcept nogil:
    """Give back a mapped block. The classes take turns, so that sizes no longer in use go."""
    cdef int first = class_of(HEAP_BLOCK_LIMIT + 1)
    cdef int count = class_of(mapped_limit) + 1 - first
    cdef Idle* idle
    cdef int64_t capacity
    cdef int _turn
    for _turn in range(count):
        idle = take_from_any(first + add_relaxed(&eviction_cursor, 1) % count, 1)
        if idle != NULL:
            capacity = idle.capacity
            give_back(retire_record(idle), capacity)
            return True
    return False


cdef bint count_idle(int64_t size) noexcept nogil:
    if size > mapped_limit:
        return False
    while add_relaxed(&mapped_bytes, size) + size > mapped_limit:
        uncount_idle(size)
        if not evict_one():
            return False
    return True


cdef void uncount_idle(int64_t size) noexcept nogil:
    add_relaxed(&mapped_bytes, -size)


cdef bint shelve(char* data, int64_t capacity) noexcept nogil:
    cdef Idle* idle = <Idle*>data
    cdef int64_t heap_bytes = capacity
    if capacity > HEAP_BLOCK_LIMIT:
        heap_bytes = 0
        idle = <Idle*>malloc(sizeof(Idle))
        if idle == NULL or not count_idle(capacity):
            free(idle)
            return False
    cdef Shelf* shelf = own_shelf()
    cdef Idle** newest = &shelf.newest[class_of(capacity)]
    lock(shelf)
    cdef bint fits = shelf.heap_bytes + heap_bytes <= shelf_heap_limit
    if fits:
        idle[0] = Idle(newest[0], data, capacity, load_relaxed(&epoch))
        newest[0] = idle
        shelf.heap_bytes += heap_bytes
    unlock(shelf)
    return fits


cdef void release_block(Block* block) noexcept nogil:
    if block.data == NULL:
        return
    if shelve(block.data, block.capacity):
        sweep_later()
    else:
        give_back(block.data, block.capacity)
    block.data = NULL


cdef void zero_if_untouched(Block* block) noexcept nogil:
    if block.is_zero or block.is_shared or block.capacity < RESIDENCY_CHECK_BYTES:
        return
    cdef unsigned char state = 0
    cdef int sample, absent = 0
    cdef int64_t offset
    for sample in range(RESIDENCY_SAMPLES):
        offset = block.capacity // (RESIDENCY_SAMPLES + 1) * (sample + 1) & -page_size
        absent += mincore(block.data + offset, 1, &state) == 0 and not state & 1
    if 2 * absent > RESIDENCY_SAMPLES:
        block.is_zero = madvise(block.data, block.capacity, MADV_DONTNEED) == 0


cdef bint sweep_shelf(Shelf* shelf, int64_t before, int64_t* heap_freed) noexcept nogil:
    """Give back the blocks shelved before an epoch, and say whether any others are left."""
    cdef Idle* stale[CLASSES]
    cdef Idle** link
    cdef Idle* idle
    cdef int64_t capacity, freed = 0
    cdef int size_class
    cdef bint left = False
    lock(shelf)
    for size_class in range(CLASSES):
        link = &shelf.newest[size_class]
        while link[0] != NULL and link[0].epoch >= before:
            link = &link[0].next
            left = True
        stale[size_class] = link[0]
        link[0] = NULL
    unlock(shelf)
    for size_class in range(CLASSES):
        while stale[size_class] != NULL:
            idle = stale[size_class]
            stale[size_class] = idle.next
            capacity = idle.capacity
            if capacity <= HEAP_BLOCK_LIMIT:
                freed += capacity
            give_back(retire_record(idle), capacity)
    lock(shelf)
    shelf.heap_bytes -= freed
    unlock(shelf)
    heap_freed[0] += freed
    return left


cdef bint sweep(int64_t before) noexcept nogil:
    cdef Sweeper other = <Sweeper><uintptr_t>load_acquire(&other_store)
    cdef bint left = other != NULL and other(before)
    cdef int64_t heap_freed = 0
    cdef int index
    for index in range(shelves_in_use()):
        left |= sweep_shelf(&shelves[index], before, &heap_freed)
    if heap_freed > HEAP_BLOCK_LIMIT:
        trim_heap()
    return left


cdef void* sweep_until_empty(void* emptyings_at_start) noexcept nogil:
    cdef int64_t period = <int64_t>SWEEP_SECONDS * 1_000_000_000
    cdef int64_t due = now() + period
    cdef int64_t seen = <uintptr_t>emptyings_at_start
    name_thread("hal-memory")
    while True:
        sleep_while(&emptyings, seen, max(due - now(), 0))
        seen = load_seq(&emptyings)
        if now() >= due:
            add_relaxed(&epoch, 1)
            due = now() + period
        if not sweep(load_relaxed(&epoch) - 1):
            # Whoever shelves a block after the second look also sees the flag down, through the
            # shelf's lock, and starts another thread.
            store_seq(&sweeping, False)
            if not sweep(0) or not replace_seq(&sweeping, False, True):
                return NULL


cdef void sweep_later() noexcept nogil:
    if load_relaxed(&sweeping) or not replace_seq(&sweeping, False, True):
        return
    if start_thread(sweep_until_empty, <void*><uintptr_t>load_seq(&emptyings)) != 0:
        store_seq(&sweeping, False)
        sweep(INT64_MAX)


cdef int64_t empty_pool() noexcept nogil:
    cdef int64_t before = pooled_bytes()
    sweep(INT64_MAX)
    add_seq(&emptyings, 1)
    wake(&emptyings, 1)
    return max(before - pooled_bytes(), 0)


cdef int64_t pooled_bytes() noexcept nogil:
    cdef int64_t total = load_relaxed(&mapped_bytes)
    cdef int index
    for index in range(shelves_in_use()):
        lock(&shelves[index])
        total += shelves[index].heap_bytes
        unlock(&shelves[index])
    return total


cdef int64_t pool_limit() noexcept nogil:
    return limit


cdef int64_t page_bytes() noexcept nogil:
    return page_size


cdef int64_t current_epoch() noexcept nogil:
    return load_relaxed(&epoch)


cdef void set_sweeper(Sweeper sweeper) noexcept nogil:
    store_release(&other_store, <uintptr_t>sweeper)


cdef int refuse_allocation(object size) except -1:
    raise ResourceExhaustedError(f"cannot allocate {size} bytes of host memory")


cdef void start_child_empty() noexcept nogil:
    """Drop the idle blocks, whose pages the child would have to copy.

    No lock is taken before the fork, so none can be taken in the wrong order. A shelf that
    another thread was changing is abandoned instead.
    """
    cdef int64_t heap_freed = 0
    cdef int index
    for index in range(shelves_in_use()):
        if load_relaxed(&shelves[index].busy) == 0:
            sweep_shelf(&shelves[index], INT64_MAX, &heap_freed)
        memset(&shelves[index], 0, sizeof(Shelf))
    store_seq(&mapped_bytes, 0)
    store_seq(&sweeping, False)


pthread_atfork(NULL, NULL, start_child_empty)
