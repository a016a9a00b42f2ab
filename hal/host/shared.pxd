cimport cython

from hal.host.leases cimport Lease
from hal.host.memory cimport Block


# One use of a block of shared memory.
@cython.final
cdef class SharedBlock:
    cdef Lease* lease  # NULL in an object that no factory made
    cdef Block block
