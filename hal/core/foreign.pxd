cimport cython
cimport numpy as cnp

from hal.core.memory cimport Memory


# Plain bytes, held through the buffer protocol.
@cython.final
cdef class Exported(Memory):
    cdef Py_buffer export


# Returns an exact ndarray (typed) or a Memory (untyped) on the bytes of any other object, holding
# its export, or raises the TypeError that says why it is no operand.
cdef object adopt(object operand, const char* name)
cdef bint is_array(object value) except -1  # an ndarray without objects in it, or a tensor
# Refuses an array whose values mean more than its bytes, such as one with units or a mask, and any
# sequence or array of objects that holds one.
cdef int require_plain(object value, const char* name) except -1
cdef list arrays_within(object value, const char* name)  # the same, and returns the ndarrays found
# Returns np.array(value, dtype), unless that would lose what `require_plain` protects.
cdef cnp.ndarray literal_to_array(object value, object dtype, const char* name)
# Returns `value` as a new array of the dtype of `dst`, converted as `dst[...] = value` would.
cdef cnp.ndarray convert_for(cnp.ndarray dst, object value)
