cimport numpy as cnp

from hal.runtime.casts cimport Number

# A dtype's copyswapn. For the dtypes that it is used on, it ignores the array.
ctypedef void (*CopySwap)(void* dst, cnp.npy_intp dst_stride, void* src, cnp.npy_intp src_stride,
                          cnp.npy_intp count, int swap, void* array) noexcept nogil


# What lies between an operand's items and its loop's. All zeros is nothing.
cdef struct Conversion:
    CopySwap swap  # if the operand is not in native byte order
    Number cast  # the operand's type, if the loop's is another
    Number loop_type


# Sets what is needed in a Conversion of all zeros, and returns whether anything is.
cdef bint find_conversion(Conversion* conversion, cnp.dtype dtype, cnp.dtype loop_dtype,
                          bint is_output, str function_name) except -1
