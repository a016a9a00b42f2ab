cimport cython
from libc.stdint cimport int64_t

from hal.core.buffer cimport Buffer
from hal.host.memory cimport Block
from hal.host.shared cimport SharedBlock
from hal.native.sync cimport Atomic, add_relaxed, load_relaxed, store_relaxed


cdef extern from *:
    const bint FREE_THREADED "CYTHON_COMPILING_IN_CPYTHON_FREETHREADING"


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
    cdef object __weakref__  # in the class that has __dealloc__, so that it is cleared before that


cdef inline int64_t add_live_bytes(Ledger ledger, int64_t change) noexcept:
    """Return the new count. Where there is a GIL, it spares the locked instruction."""
    if FREE_THREADED:
        return add_relaxed(&ledger.live_bytes, change) + change
    store_relaxed(&ledger.live_bytes, load_relaxed(&ledger.live_bytes) + change)
    return load_relaxed(&ledger.live_bytes)
