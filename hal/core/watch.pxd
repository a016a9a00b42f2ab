cimport cython
from cpython.object cimport PyObject


cdef enum Source:
    FROM_DICT
    FROM_CELL
    FROM_FUNCTION
    FROM_ARRAY
    FROM_SHAPE


# Each pointer is borrowed from the watch's `readings`.
cdef struct Reading:
    Source source
    PyObject* holder
    PyObject* key  # a dict's; for a function, its defaults
    PyObject* value  # for a function its code, and for an array a copy


@cython.final
cdef class Watch:
    cdef Reading* entries  # never changed once made, so any thread may check them
    cdef Py_ssize_t count
    cdef readonly tuple readings

    cpdef bint is_current(self) except -1
