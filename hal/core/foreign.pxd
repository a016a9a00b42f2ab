cimport numpy as cnp


# Returns an exact ndarray (typed) or a Memory (untyped) on the bytes of any other object, holding
# its export, or raises the TypeError that says why it is no operand.
cdef object adopt(object operand, const char* name)
# The two steps of `adopt` for a torch tensor. Without `to_write` the array is read-only.
cdef bint is_tensor(object operand) except -1
cdef cnp.ndarray adopt_tensor(object tensor, const char* name, bint to_write)
# Returns what to add to "is read-only", if an adopted array has a reason of its own.
cdef str why_read_only(cnp.ndarray array)
# Returns `value` in a form that NumPy can assign to an array of `dtype`, which may be a format that
# only torch can convert to.
cdef object storable_value(object value, cnp.dtype dtype)
