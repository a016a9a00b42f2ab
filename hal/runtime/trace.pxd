from libc.stdint cimport int64_t

from hal.native.sync cimport Atomic, load_relaxed


cdef struct Span:
    const char* name
    const char* outer  # what this thread was doing before
    int64_t start

cdef Atomic recording


cdef inline bint is_tracing() noexcept nogil:
    return load_relaxed(&recording) != 0


# Call these in pairs, and only after is_tracing(). Threads that help with a parallel loop inside
# the span record spans of the same name.
cdef void open_span(Span* span, const char* name) noexcept nogil
cdef void close_span(Span* span, int64_t size) noexcept nogil
cdef const char* current_span_name() noexcept nogil
