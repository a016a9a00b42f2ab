# Returns an exact ndarray (typed) or a Memory (untyped) on the bytes of any other object, holding
# its export, or raises the TypeError that says why it is no operand.
cdef object adopt(object operand, const char* name)
