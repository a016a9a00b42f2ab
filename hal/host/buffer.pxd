cimport cython

from hal.core.buffer cimport Buffer
from hal.host.memory cimport Block
from hal.host.shared cimport SharedBlock
from hal.native.sync cimport Atomic


# What one allocator has handed out. Relaxed: the counts order nothing.
@cython.final
cdef class Ledger:
    cdef Atomic live_bytes
    cdef Atomic peak_bytes


# A subspan or a wrapped buffer has none of these, but an `owner`.
@cython.final
cdef class HostBuffer(Buffer):
    cdef Block block
    cdef SharedBlock shared
    cdef Ledger ledger  # where `size` is counted
