from hal.core.program cimport Program


# Returns a sealed program with the slots of `program`, for bindings that are not C-contiguous.
# `layouts` has an ndarray like each such binding, by the index of its slot. The slot's address is
# then that of the binding's lowest byte. Other bindings with the same strides share the result.
cdef Program restrided(Program program, dict layouts, bint for_host)
