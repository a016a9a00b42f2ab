"""Contiguous fills and copies."""
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

from hal.runtime.pool cimport Context


cdef void move_bytes(char* dst, const char* src, int64_t length) noexcept nogil:
    memmove(dst, src, length)


cdef void fill_bytes(char* dst, int64_t length, const char* pattern,
                     int64_t pattern_length) noexcept nogil:
    cdef int64_t done = min(length, pattern_length)
    memcpy(dst, pattern, done)
    while done < length:
        memcpy(dst + done, dst, min(done, length - done))
        done *= 2


cdef int parallel_move(Context* context, char* dst, const char* src, int64_t length) noexcept nogil:
    move_bytes(dst, src, length)
    return 0


cdef int parallel_fill(Context* context, char* dst, int64_t length, const char* pattern,
                       int64_t pattern_length) noexcept nogil:
    fill_bytes(dst, length, pattern, pattern_length)
    return 0
