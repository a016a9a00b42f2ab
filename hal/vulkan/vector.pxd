# A growing array for code without the GIL. All zeros is empty.
from libc.stdint cimport int64_t
from libc.stdlib cimport realloc


cdef struct Vector:
    void* items  # for its owner to free
    int64_t count
    int64_t capacity


cdef inline bint reserve_item(Vector* vector, size_t itemsize) noexcept nogil:
    """Make sure that the next append succeeds."""
    cdef void* grown
    if vector.count == vector.capacity:
        grown = realloc(vector.items, (2 * vector.capacity + 16) * itemsize)
        if grown == NULL:
            return False
        vector.items = grown
        vector.capacity = 2 * vector.capacity + 16
    return True


cdef inline void* append(Vector* vector, size_t itemsize) noexcept nogil:
    """Return a new last item, or NULL without memory."""
    if not reserve_item(vector, itemsize):
        return NULL
    vector.count += 1
    return <char*>vector.items + (vector.count - 1) * itemsize
