from libc.stdint cimport int64_t


cdef enum:
    CACHE_LINE = 64  # every block is aligned to at least this

cdef struct Block:
    char* data
    int64_t capacity
    bint is_zero  # fresh from the system
    bint is_shared  # its pages are a file's, and keep their bytes when they are dropped

# The process's pool of host memory. Any thread may call these. False means out of memory.
# `alignment` is a power of two.
cdef bint acquire_block(Block* block, int64_t size, int64_t alignment) noexcept nogil
cdef void release_block(Block* block) noexcept nogil  # does nothing if `data` is NULL
# Sets `is_zero` if the block's pages were mostly never touched, so that they stay that way.
cdef void zero_if_untouched(Block* block) noexcept nogil
cdef int64_t empty_pool() noexcept nogil  # returns the bytes given back
cdef int64_t pooled_bytes() noexcept nogil
cdef int64_t pool_limit() noexcept nogil
cdef int64_t page_bytes() noexcept nogil
cdef int refuse_allocation(object size) except -1

# For a second store of idle memory, which lives under the pool's cap and clock.
# It frees what has been idle since before `epoch`, and says whether it must be called again.
ctypedef bint (*Sweeper)(int64_t epoch) noexcept nogil

cdef void set_sweeper(Sweeper sweeper) noexcept nogil
cdef int64_t current_epoch() noexcept nogil
cdef void sweep_later() noexcept nogil
cdef int64_t rounded_size(int64_t size) noexcept nogil  # -1 if no machine has that much
cdef bint count_idle(int64_t size) noexcept nogil  # false, and not counted, past the cap
cdef void uncount_idle(int64_t size) noexcept nogil
