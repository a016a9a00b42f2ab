"""A buffer in host memory."""
cimport cython
from cpython.object cimport PyTypeObject

from hal.core cimport operand
from hal.core.buffer cimport Buffer
from hal.host.memory cimport release_block
from hal.native.methods cimport own_method


@cython.final
cdef class Ledger:
    """Counts the bytes in one allocator's buffers."""


@cython.final
@cython.no_gc_clear
cdef class HostBuffer(Buffer):
    """A buffer in host memory. Get one from `hal.device().allocator`."""

    def __dealloc__(self):
        if self.ledger is not None:
            add_live_bytes(self.ledger, -self.size)
        release_block(&self.block)

    def __sizeof__(self):
        """Count the bytes too: Dask decides by this when to spill."""
        return object.__sizeof__(self) + self.size

    cdef Buffer new_span(self):
        return HostBuffer.__new__(HostBuffer)


operand.host_buffer_type = <PyTypeObject*>HostBuffer
for name in "copy_from", "fill", "read", "read_into", "subspan", "write":
    own_method(HostBuffer, name)
