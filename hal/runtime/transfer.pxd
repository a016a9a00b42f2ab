from libc.stdint cimport int64_t

from hal.runtime.pool cimport Context


# On the calling thread, with ordinary stores. The ranges of a move may overlap.
cdef void move_bytes(char* dst, const char* src, int64_t length) noexcept nogil
cdef void fill_bytes(char* dst, int64_t length, const char* pattern,
                     int64_t pattern_length) noexcept nogil

# The same on the pool, with stores chosen by size. Not 0 if interrupted.
cdef int parallel_move(Context* context, char* dst, const char* src, int64_t length) noexcept nogil
cdef int parallel_fill(Context* context, char* dst, int64_t length, const char* pattern,
                       int64_t pattern_length) noexcept nogil
