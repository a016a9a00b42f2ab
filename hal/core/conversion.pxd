cimport numpy as cnp


# Two of a dtype's PyArray_ArrFuncs. For the dtypes that they are used on, they ignore the arrays.
ctypedef void (*Cast)(void* source, void* result, cnp.npy_intp count, void* source_array,
                      void* result_array) noexcept nogil
ctypedef void (*CopySwap)(void* dst, cnp.npy_intp dst_stride, void* src, cnp.npy_intp src_stride,
                          cnp.npy_intp count, int swap, void* array) noexcept nogil


# What lies between an operand's items and its loop's. Either part may be NULL.
cdef struct Conversion:
    CopySwap swap  # of the operand's dtype, if that is not in native byte order
    Cast cast  # to the loop's dtype for an input, from it for an output


# Returns whether any is needed.
cdef bint find_conversion(Conversion* conversion, cnp.dtype dtype, cnp.dtype loop_dtype,
                          bint is_output, str function_name) except -1
