from libc.stdint cimport int64_t


cdef enum:
    CACHE_LINE = 64  # every block is aligned to at least this

cdef struct Block:
    char* data
    int64_t capacity
    bint is_zero  # fresh from the system
    bint is_shared  # its pages are a file's, and keep their bytes when they are dropped
    bint is_sampled  # handed out as zeros: its release notes how much of it was written
    int fragment_shelf  # if it was cut from a larger block, where the rest of that is
    int64_t whole  # the capacity of that block, or 0

# The process's pool of host memory. Any thread may call these. False means out of memory.
# `alignment` is a power of two.
cdef bint acquire_block(Block* block, int64_t size, int64_t alignment) noexcept nogil
cdef void release_block(Block* block) noexcept nogil  # does nothing if `data` is NULL
# Gives a mapped block untouched pages and sets `is_zero`, if that should cost less than a fill.
cdef void zero_lazily(Block* block, int64_t alignment) noexcept nogil
cdef int64_t rounded_size(int64_t size) noexcept nogil  # -1 if no machine has that much
cdef int refuse_allocation(object size) except -1


cdef inline Block new_block(char* data, int64_t capacity, bint is_shared) noexcept nogil:
    return Block(data, capacity, is_zero=False, is_shared=is_shared, is_sampled=False,
                 fragment_shelf=0, whole=0)
