cimport cython
from libc.stdint cimport int64_t, uint64_t

from hal.core.backend cimport Backend
from hal.core.command cimport Access
from hal.core.program cimport Program


# A program with an operand for each of its slots. It never changes once made.
@cython.final
cdef class Bound:
    cdef Program program  # the one given, or a slower one if the bindings alias or are strided
    cdef uint64_t* addresses  # for each slot of `program`
    cdef Access* accesses  # what the bindings add to its footprint
    cdef int64_t access_count
    cdef list described  # the binding of each named slot, as an exact ndarray or an object of hal
    cdef list kept


cdef Bound bind(Backend device, Program program, dict bindings)
