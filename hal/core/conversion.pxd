cimport numpy as cnp
from cpython.object cimport PyObject

from hal.runtime.casts cimport Number


# What lies between an operand's items and its loop's. All zeros is nothing.
cdef struct Conversion:
    int swap  # how many bytes to reverse at a time, if the operand is not in native order
    Number cast  # the operand's type, if the loop's is another
    Number loop_type


# Sets what is needed in a Conversion of all zeros, and returns whether anything is.
cdef bint find_conversion(Conversion* conversion, cnp.dtype dtype, cnp.dtype loop_dtype,
                          bint is_output, str function_name) except -1


cdef inline bint is_same_number(PyObject* first, PyObject* second) noexcept:
    """Whether two dtypes are one type of number. Equal ones need not be one object."""
    return (cnp.PyTypeNum_ISNUMBER((<cnp.dtype>first).type_num)
            and (<cnp.dtype>first).type_num == (<cnp.dtype>second).type_num
            and cnp.PyArray_ISNBO((<cnp.dtype>first).byteorder)
            and cnp.PyArray_ISNBO((<cnp.dtype>second).byteorder))
