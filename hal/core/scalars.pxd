# The commonest scalars, stored without NumPy's general conversion, which costs as much as a call.
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from cpython.object cimport Py_TYPE, PyTypeObject
from libc.float cimport FLT_MAX
from libc.math cimport fabs
from libc.stdint cimport int16_t, int32_t, int64_t, UINT64_MAX, uint64_t
from libc.string cimport memcpy

from hal.core.checks cimport PyLong_AsLongLongAndOverflow


cdef extern from "numpy/arrayscalars.h":
    """
    #define hal_is_common_number(kind) \\
        ((kind) == &PyFloatArrType_Type || (kind) == &PyDoubleArrType_Type \\
         || (kind) == &PyLongArrType_Type || (kind) == &PyIntArrType_Type)
    /* The four hold their value at the same place. */
    #define hal_value_of(scalar) (&PyArrayScalar_VAL(scalar, Double))
    """
    bint is_common_number "hal_is_common_number"(PyTypeObject* kind)
    const void* value_of "hal_value_of"(object scalar)


cdef inline bint is_known_by_class(object value) noexcept:
    """Whether a value is a scalar whose class says all that the choice of a loop needs."""
    return (type(value) is float or type(value) is int or is_common_number(Py_TYPE(value))
            or type(value) is bool or type(value) is complex)


cdef inline bint store_real(char* target, cnp.dtype dtype, double number) noexcept:
    cdef float single
    if dtype.type_num == cnp.NPY_DOUBLE:
        memcpy(target, &number, sizeof(number))
    elif dtype.type_num == cnp.NPY_FLOAT and fabs(number) <= FLT_MAX:
        single = <float>number
        memcpy(target, &single, sizeof(single))
    else:
        return False
    return True


cdef inline bint store_integer(char* target, cnp.dtype dtype, int64_t number) noexcept:
    cdef int size = dtype.itemsize
    cdef bint is_signed = cnp.PyTypeNum_ISSIGNED(dtype.type_num)
    cdef int64_t excess = number >> min(8 * size - is_signed, 63)  # the bits that are cut off
    if excess != 0 and not (is_signed and excess == -1):
        return False
    cdef int16_t narrow = number
    cdef int32_t half = number
    if size == 1:
        target[0] = number
    elif size == 2:
        memcpy(target, &narrow, 2)
    elif size == 4:
        memcpy(target, &half, 4)
    else:
        memcpy(target, &number, 8)
    return True


cdef inline bint store_top_half(char* target, cnp.dtype dtype, object value) noexcept:
    """Store an int of at least 2**63, if it fits a uint64 and the dtype is one."""
    if not (cnp.PyTypeNum_ISUNSIGNED(dtype.type_num) and dtype.itemsize == 8
            and value <= UINT64_MAX):
        return False
    cdef uint64_t number = PyLong_AsUnsignedLongLongMask(value)
    memcpy(target, &number, 8)
    return True


cdef inline bint store_quickly(char* target, cnp.dtype dtype, object value) noexcept:
    """Store `value` as PyArray_Pack would, for a dtype in native order; or return false.

    For an int and an integer dtype, false means that it does not fit.
    """
    cdef int64_t whole
    cdef int overflow
    if type(value) is float:
        return store_real(target, dtype, PyFloat_AS_DOUBLE(value))
    if type(value) is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return overflow > 0 and store_top_half(target, dtype, value)
        if cnp.PyTypeNum_ISINTEGER(dtype.type_num):
            return store_integer(target, dtype, whole)
        return store_real(target, dtype, whole)
    if Py_TYPE(value) != dtype.typeobj or not is_common_number(dtype.typeobj):
        return False
    if dtype.itemsize == 4:
        memcpy(target, value_of(value), 4)
    else:
        memcpy(target, value_of(value), 8)
    return True
