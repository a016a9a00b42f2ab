"""The process's pool of host memory, which keeps freed blocks so that their pages stay warm.

A freed block goes on the shelf of the thread that freed it, until it is reused or evicted.
"""
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport malloc
from posix.mman cimport MADV_DONTNEED, madvise

from hal.host.eviction cimport (
    empty_pool, enforce_bound, excess_bytes, may_stay_idle, note_growth, note_mapped_idle,
    pool_state, request_sweep, sweep_later,
)
from hal.host.pages cimport is_mostly_nonzero, is_mostly_resident, map_pages, page_bytes
from hal.host.shelves cimport (
    ADDRESS_BITS, CLASSES, DISCARDED, FRAGMENTS, SHELVES, Idle, Shelf, class_of, count_heap_idle,
    count_held, count_idle, current_epoch, give_back, lock_shelf, put_fragment, retire_record,
    round_to_class, shelves, take, take_fragment, take_from_any, unlock_shelf,
)
from hal.native.sync cimport Atomic, add_relaxed, add_seq, load_relaxed, store_relaxed
from hal.runtime.tuning cimport (
    DENSE_USES, HEAP_BLOCK_LIMIT, HEAP_GROWTH_STEP, LAZY_ZERO_BYTES, MAX_SPLIT_RATIO,
)

from hal.core.errors import ResourceExhaustedError


cdef extern from "pages.h" nogil:
    int thread_number "hal_thread_number"

cdef int64_t page_size = page_bytes()
# For each class, how many zeroed blocks in a row were then written all over, or -1 if the last one
# was not. Relaxed: it is a hint.
cdef Atomic dense_uses[CLASSES]


cdef int64_t rounded_size(int64_t size) noexcept nogil:
    if <uint64_t>size >= (<uint64_t>1 << ADDRESS_BITS):
        return -1
    if size > HEAP_BLOCK_LIMIT and size > load_relaxed(&pool_state.mapped_cap):  # not to be pooled
        return (size + page_size - 1) & -page_size
    return round_to_class(max(size, 1))


cdef inline Shelf* own_shelf() noexcept nogil:
    global thread_number
    if thread_number == 0:
        thread_number = 1 + add_seq(&shelves.threads_seen, 1) % SHELVES
    return &shelves.each[thread_number - 1]


cdef char* from_heap(int64_t capacity, int64_t alignment) noexcept nogil:
    """Align by hand, which is several times faster than posix_memalign."""
    cdef char* start = <char*>malloc(capacity + alignment)
    if start == NULL:
        return NULL
    cdef char* data = <char*>((<uintptr_t>start + alignment) & -<uintptr_t>alignment)
    (<char**>data)[-1] = start
    cdef int64_t obtained = add_relaxed(&own_shelf().heap_obtained, capacity)
    if obtained % HEAP_GROWTH_STEP + capacity >= HEAP_GROWTH_STEP:
        enforce_bound()
    return data


cdef char* from_system(int64_t capacity, int64_t alignment) noexcept nogil:
    cdef char* data = map_pages(capacity, alignment)
    if data != NULL:  # it takes no memory until it is written, which is after the eviction
        count_held(capacity)
        note_growth()
    return data


cdef bint split_idle(Block* block, int64_t alignment) noexcept nogil:
    """Cut the block from a larger one, so that sizes that take turns share their warm pages."""
    cdef Shelf* shelf = own_shelf()
    cdef Idle* idle = take_fragment(shelf, block.capacity, alignment)
    if idle == NULL and excess_bytes(block.capacity) > 0:
        idle = take_from_any(class_of(block.capacity) + 1,
                             class_of(MAX_SPLIT_RATIO * block.capacity), alignment)
    if idle == NULL:
        return False
    block.data, block.whole, block.fragment_shelf = idle.data, idle.whole, thread_number - 1
    if idle.capacity == block.capacity:
        retire_record(idle)
        return True
    idle.data += block.capacity
    idle.capacity -= block.capacity
    count_idle(-block.capacity)
    put_fragment(shelf, idle)
    sweep_later()
    return True


cdef bint acquire_block(Block* block, int64_t size, int64_t alignment) noexcept nogil:
    if alignment > page_size and size >= 0:  # the heap would waste the whole alignment
        size = max(size, HEAP_BLOCK_LIMIT + 1)
    alignment = max(alignment, <int64_t>CACHE_LINE)
    cdef int64_t capacity = rounded_size(size)
    block[0] = new_block(NULL, capacity, False)
    if capacity < 0:
        return False
    cdef int size_class = class_of(capacity)
    cdef Idle* idle = take(own_shelf(), size_class, alignment)
    if idle == NULL and capacity > HEAP_BLOCK_LIMIT and load_relaxed(&shelves.mapped_idle):
        idle = take_from_any(size_class, size_class, alignment)
        if idle == NULL and capacity % page_size == 0 and split_idle(block, alignment):
            return True
    if idle != NULL:
        block.capacity = idle.capacity
        block.data = retire_record(idle)
        return True
    if not obtain(block, alignment):
        empty_pool()
        obtain(block, alignment)
    return block.data != NULL


cdef bint obtain(Block* block, int64_t alignment) noexcept nogil:
    block.is_zero = block.capacity > HEAP_BLOCK_LIMIT
    block.data = from_system(block.capacity, alignment) if block.is_zero else (
        from_heap(block.capacity, alignment))
    return block.data != NULL


cdef inline void release_to_heap(char* data, int64_t capacity) noexcept nogil:
    cdef Shelf* shelf = own_shelf()
    cdef Idle** newest = &shelf.newest[class_of(capacity)]
    lock_shelf(shelf)
    cdef bint fits = load_relaxed(&shelf.heap_idle) + capacity <= load_relaxed(
        &pool_state.shelf_heap_cap)
    if fits:
        (<Idle*>data)[0] = Idle(newest[0], data, capacity, current_epoch(), capacity)
        newest[0] = <Idle*>data
        count_heap_idle(shelf, capacity)
    unlock_shelf(shelf)
    if fits:
        sweep_later()
    else:
        give_back(shelf, data, capacity, False)


cdef inline void shelve_mapped(const Block* block, int list_number, int64_t epoch) noexcept nogil:
    cdef Shelf* shelf = own_shelf()
    cdef Idle* idle = <Idle*>malloc(sizeof(Idle))
    if idle == NULL:
        give_back(shelf, block.data, block.capacity, True)
        return
    count_idle(block.capacity)
    idle[0] = Idle(NULL, block.data, block.capacity, epoch, block.capacity)
    if list_number == FRAGMENTS:
        idle.whole = block.whole
        put_fragment(&shelves.each[block.fragment_shelf], idle)
    else:
        lock_shelf(shelf)
        idle.next = shelf.newest[list_number]
        shelf.newest[list_number] = idle
        unlock_shelf(shelf)
    note_mapped_idle()


cdef void release_mapped(Block* block) noexcept nogil:
    cdef Atomic* uses
    cdef int64_t capacity = block.capacity
    if block.is_sampled:
        uses = &dense_uses[class_of(capacity)]
        store_relaxed(uses, max(load_relaxed(uses), 0) + 1 if is_mostly_nonzero(
            block.data, capacity) else -1)
    if may_stay_idle(capacity) and (block.whole or capacity == round_to_class(capacity)):
        shelve_mapped(block, FRAGMENTS if block.whole else class_of(capacity), current_epoch())
    else:
        give_back(own_shelf(), block.data, capacity, True)


cdef void release_block(Block* block) noexcept nogil:
    if block.data == NULL:
        return
    if block.capacity > HEAP_BLOCK_LIMIT:
        release_mapped(block)
    else:
        release_to_heap(block.data, block.capacity)
    block.data = NULL


cdef void zero_lazily(Block* block, int64_t alignment) noexcept nogil:
    """A fill beats page faults only if most pages will be used, and the past is the best guide."""
    if block.is_shared:
        return
    block.is_sampled = block.capacity >= LAZY_ZERO_BYTES
    if block.is_zero:
        return
    cdef char* fresh
    cdef int64_t uses = load_relaxed(&dense_uses[class_of(block.capacity)])
    if is_mostly_resident(block.data, block.capacity):
        if not block.is_sampled or uses >= DENSE_USES:
            return
        # Dropping pages takes time too. Leave it to the sweeping thread if the new ones are not
        # expected to fill up meanwhile.
        if uses < 0:
            fresh = map_pages(block.capacity, alignment)
            if fresh != NULL:
                count_held(block.capacity)
                shelve_mapped(block, DISCARDED, -1)
                request_sweep()
                block.data, block.is_zero, block.whole = fresh, True, 0
                return
    block.is_zero = madvise(block.data, block.capacity, MADV_DONTNEED) == 0


cdef int refuse_allocation(object size) except -1:
    raise ResourceExhaustedError(f"cannot allocate {size} bytes of host memory")
