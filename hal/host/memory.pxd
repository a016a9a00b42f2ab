from libc.stdint cimport int64_t


cdef struct Block:
    char* data
    int64_t capacity
    bint is_zero  # fresh from the system

# The process's pool of host memory. Any thread may call these. False means out of memory.
cdef bint acquire_block(Block* block, int64_t size, int64_t alignment) noexcept nogil
cdef void release_block(Block* block) noexcept nogil
