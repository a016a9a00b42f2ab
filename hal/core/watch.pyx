"""Tells, at each call, whether the Python values that code was compiled from have changed."""
import numpy as np

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from libc.string cimport memcmp


cdef extern from "Python.h":
    bint PyCell_Check(object)
    bint PyFunction_Check(object)
    PyObject* PyCell_Get(object cell)  # a new reference, or NULL if it is empty
    PyObject* PyFunction_GET_CODE(PyObject* function)
    PyObject* PyFunction_GET_DEFAULTS(PyObject* function)

cnp.import_array()

cdef object absent = object()
ABSENT = absent


@cython.final
cdef class Watch:
    """Each of `readings` is what was read, and from where. ABSENT stands for no value.

    (dict, key, value)
    (cell, None, value)
    (function, defaults, code)
    (array, None, a copy of it, or a view if its memory cannot change)
    (array, "shape", an array of the same shape)
    """

    def __cinit__(self, readings):
        cdef Reading* reading
        self.readings = tuple([(holder, key, value) for holder, key, value in readings])
        self.entries = <Reading*>PyMem_Calloc(len(self.readings) + 1, sizeof(Reading))
        if self.entries == NULL:
            raise MemoryError()
        for holder, key, value in self.readings:
            reading = self.entries + self.count
            reading[0] = Reading(FROM_DICT, <PyObject*>holder, <PyObject*>key, <PyObject*>value)
            if PyCell_Check(holder):
                reading.source = FROM_CELL
            elif PyFunction_Check(holder):
                reading.source = FROM_FUNCTION
                reading.key = NULL if key is None else <PyObject*>key
            elif cnp.PyArray_Check(holder) and cnp.PyArray_CheckExact(value):
                reading.source = FROM_ARRAY if key is None else FROM_SHAPE
            elif not isinstance(holder, dict):
                raise TypeError(f"cannot watch a {type(holder).__name__}")
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.entries)

    cpdef bint is_current(self) except -1:
        """Whether reading them all again would give the same."""
        cdef Py_ssize_t index
        for index in range(self.count):
            if not is_unchanged(self.entries + index):
                return False
        return True


cdef inline bint is_unchanged(const Reading* reading) except -1:
    cdef PyObject* content
    if reading.source == FROM_FUNCTION:
        return (PyFunction_GET_CODE(reading.holder) == reading.value
                and PyFunction_GET_DEFAULTS(reading.holder) == reading.key)
    if reading.source == FROM_ARRAY:
        return has_same_items(<cnp.ndarray>reading.holder, <cnp.ndarray>reading.value)
    if reading.source == FROM_SHAPE:
        return cnp.PyArray_SAMESHAPE(<cnp.ndarray>reading.holder, <cnp.ndarray>reading.value)
    if reading.source == FROM_DICT:
        value = (<dict>reading.holder).get(<object>reading.key, absent)
    else:
        content = PyCell_Get(<object>reading.holder)
        value = absent if content == NULL else <object>content
        Py_XDECREF(content)
    return <PyObject*>value == reading.value or is_equal_number(value, <object>reading.value)


cdef bint is_equal_number(object first, object second) except -1:
    """A variable that is given the value it had is often given a new object."""
    cdef double[2] numbers
    if type(first) is float and type(second) is float:  # by bits, for -0.0 and NaN
        numbers = [PyFloat_AS_DOUBLE(first), PyFloat_AS_DOUBLE(second)]
        return memcmp(&numbers[0], &numbers[1], sizeof(double)) == 0
    return type(first) is int and type(second) is int and first == second


cpdef bytes bytes_of(cnp.ndarray array, str order):
    """Return the bytes of an array. `tobytes` may leave the padding of records undefined."""
    return np.asarray(array).view(f"V{array.itemsize}").tobytes(order)


cdef bint has_same_items(cnp.ndarray array, cnp.ndarray copy) except -1:
    cdef int orders = cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_F_CONTIGUOUS
    if array.descr is not copy.descr or not cnp.PyArray_SAMESHAPE(array, copy):
        return False
    if cnp.PyArray_DATA(array) == cnp.PyArray_DATA(copy):
        return True
    if not cnp.PyArray_FLAGS(array) & cnp.PyArray_FLAGS(copy) & orders:
        return bytes_of(array, "C") == bytes_of(copy, "C")
    return memcmp(cnp.PyArray_DATA(array), cnp.PyArray_DATA(copy), cnp.PyArray_NBYTES(copy)) == 0
