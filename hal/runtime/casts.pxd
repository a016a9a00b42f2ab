from libc.stdint cimport int64_t


cdef enum Number:
    NOT_A_NUMBER
    INT8, INT16, INT32, INT64
    UINT8, UINT16, UINT32, UINT64
    FLOAT, DOUBLE, LONG_DOUBLE
    COMPLEX_FLOAT, COMPLEX_DOUBLE, COMPLEX_LONG_DOUBLE
    HALF
    TRUTH


# Converts aligned items that lie side by side, as NumPy's astype does. A complex number can become
# only another, or a truth value; a float cannot become an integer.
cdef void cast_numbers(void* dst, Number dst_type, const void* src, Number src_type,
                       int64_t count) noexcept nogil
# Copies `length` bytes, reversing each `unit` of them. It needs no alignment, and works in place.
cdef void swap_bytes(char* dst, const char* src, int64_t length, int unit) noexcept nogil
