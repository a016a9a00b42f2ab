# Conversion and checking of the numbers and flags that users pass.
from libc.stdint cimport int64_t


cdef extern from "Python.h":
    bint PyLong_CheckExact(object)
    long long PyLong_AsLongLongAndOverflow(object, int* overflow)

cdef extern from "python_state.h":
    int64_t small_integer "hal_small_integer"(object)  # of an exact int; negative unless small

cdef enum:
    WHOLE = -2  # a length of None

cdef bint debugging  # HAL_DEBUG=1

cdef int64_t convert_size(object value, const char* name) except -1
cdef object to_integer(object value, const char* name)  # an exact int
# `axis` is an exact int, which counts from the end if it is negative.
cdef int to_axis(object axis, int ndim) except -1
cdef int refuse_range(const char* name, int64_t value, int64_t limit) except -1
# Returns the bits of `value`, a member of the IntFlag `kind` or an int; None gives `default`.
cdef int to_flags(object value, object kind, const char* name, int default) except -1
# Returns the value of `value`, which must be a member of the Enum `kind`.
cdef int to_choice(object value, object kind, const char* name) except -1
# Returns the time on the native clock at which `timeout` seconds have passed; None is never.
cdef int64_t to_deadline(object timeout) except -1
cdef str to_label(object label)
cdef bint convert_wait(object wait) except -1


cdef inline bint to_wait(object wait) except -1:
    """Return the `wait` of an immediate call. On a queue the same word takes events."""
    return wait is True or convert_wait(wait)


cdef inline int64_t to_size(object value, const char* name) except -1:
    """Return any integer that is not negative and fits 64 bits."""
    cdef int64_t size = small_integer(value) if PyLong_CheckExact(value) else -1
    return size if size >= 0 else convert_size(value, name)


cdef inline int64_t to_length(object value, const char* name) except -1:
    return WHOLE if value is None else to_size(value, name)


cdef inline int64_t resolve_length(int64_t size, int64_t offset, int64_t length,
                                   const char* offset_name) except -1:
    """Return the length of a checked range; WHOLE means the rest."""
    if offset > size:
        return refuse_range(offset_name, offset, size)
    if length == WHOLE:
        return size - offset
    if length > size - offset:  # offset + length could wrap
        return refuse_range("length", length, size - offset)
    return length
