"""Makes buffers in host memory."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from hal.core.allocator cimport Allocator, Request
from hal.core.backend cimport Backend
from hal.core.bits cimport ANY_ACCESS, ANY_MEMORY_TYPE, READ
from hal.core.buffer cimport Buffer
from hal.core.command cimport FILL
from hal.core.draft cimport Draft, open_draft, reserve_detail
from hal.core.foreign cimport adopt
from hal.core.immediate cimport run_now
from hal.core.memory cimport Memory, hold, to_dtype
from hal.host.buffer cimport HostBuffer, Ledger, add_live_bytes
from hal.host.eviction cimport empty_pool, update_cap, watch_setrlimit
from hal.host.memory cimport Block, acquire_block, refuse_allocation, zero_lazily
from hal.host.pages cimport page_bytes
from hal.host.shared cimport SharedBlock
from hal.host.shelves cimport idle_bytes
from hal.native.methods cimport own_method
from hal.native.sync cimport load_relaxed, replace_seq
from hal.runtime.tuning cimport BRIEF_COST, RESIDENCY_CHECK_BYTES

import os
import sys
from contextlib import suppress
from importlib import import_module

from hal.core.errors import InvalidArgumentError
from hal.core.statistics import AllocatorStatistics

cnp.import_array()

cdef str HANDLES = "hal.host.handles"


@cython.final
cdef class HostAllocator(Allocator):
    """Makes buffers from the process's pool of host memory. Get it from `Device.allocator`."""

    cdef Ledger ledger

    def __cinit__(self, Backend device):
        if not device.is_host:
            raise TypeError(f"a HostAllocator needs a host device, not {device!r}")
        self.device = device
        self.ledger = Ledger()

    @property
    def statistics(self):
        """The bytes in this allocator's buffers, and those that the process's pool keeps idle."""
        return AllocatorStatistics(
            live_bytes=load_relaxed(&self.ledger.live_bytes),
            peak_bytes=load_relaxed(&self.ledger.peak_bytes),
            pooled_bytes=idle_bytes(),
            pool_limit=update_cap())

    def trim(self):
        """Give the pool's idle memory back to the system now."""
        with nogil:
            empty_pool()

    cdef Buffer new_buffer(self, const Request* request):
        cdef HostBuffer buffer = HostBuffer.__new__(HostBuffer)
        cdef Block* block = &buffer.block
        if request.shared:
            if request.alignment > page_bytes():
                raise InvalidArgumentError(f"alignment is {request.alignment}, but the limit for "
                                           f"shared memory is {page_bytes()}")
            buffer.shared = acquire_shared(request.size)
            block = &buffer.shared.block
        elif not acquire_block(block, request.size, request.alignment):
            refuse_allocation(request.size)
        if block.is_zero:
            watch_setrlimit()
        if request.zero:
            zero_block(block, request.size, request.alignment, self.device)
        place(buffer, block.data, request.size, request)
        count(self.ledger, request.size)
        buffer.ledger = self.ledger
        return buffer

    cdef Buffer wrap_object(self, object source, const Request* request):
        cdef HostBuffer buffer = HostBuffer.__new__(HostBuffer)
        cdef cnp.ndarray array
        cdef Memory memory
        adopted = adopt(source, "obj")
        if isinstance(adopted, Memory):
            memory = adopted
            place(buffer, <char*>memory.address, memory.size, request)
            buffer.access_bits = memory.access_bits
        else:
            array = adopted
            to_dtype(array.descr)
            if not cnp.PyArray_IS_C_CONTIGUOUS(array):
                raise InvalidArgumentError(
                    f"obj must be C-contiguous, but has shape {adopted.shape} and strides "
                    f"{adopted.strides}: operations take it as it is, without wrapping")
            place(buffer, array.data, cnp.PyArray_NBYTES(array), request)
            buffer.access_bits = ANY_ACCESS if cnp.PyArray_ISWRITEABLE(array) else READ
        buffer.owner = hold(source if isinstance(source, Memory) else adopted)
        return buffer


cdef inline void place(HostBuffer buffer, char* data, int64_t size,
                       const Request* request) noexcept:
    buffer.pointer = data
    buffer.address = <uint64_t>data
    buffer.size = size
    # Host memory can be of every type, so it is of exactly the type asked for.
    buffer.type_bits = request.type_bits if request.type_bits else ANY_MEMORY_TYPE


cdef inline void count(Ledger ledger, int64_t size) noexcept:
    cdef int64_t live = add_live_bytes(ledger, size)
    cdef int64_t peak = load_relaxed(&ledger.peak_bytes)
    while live > peak and not replace_seq(&ledger.peak_bytes, peak, live):
        peak = load_relaxed(&ledger.peak_bytes)


cdef int zero_block(Block* block, int64_t size, int64_t alignment, object device) except -1:
    cdef Draft draft
    if size <= BRIEF_COST:
        memset(block.data, 0, size)
        return 0
    if block.capacity >= RESIDENCY_CHECK_BYTES:
        with nogil:
            zero_lazily(block, alignment)
    if block.is_zero:
        return 0
    open_draft(&draft)  # it keeps nothing, so there is nothing to close
    draft.device = NULL if device is None else <PyObject*>device
    draft.command.kind = FILL
    draft.command.dst = <uint64_t>block.data
    draft.command.src = 0
    draft.command.length = size
    (<char*>reserve_detail(&draft, 1))[0] = 0
    return run_now(&draft)


cdef SharedBlock acquire_shared(int64_t size):
    # Imported on first need, since it brings in multiprocessing.
    return <SharedBlock?>import_module(HANDLES).allocate_shared(size)


def _import_handles_before_fork():
    """A child that is forked while another thread imports a module waits for that one for ever.

    In a Pool, one thread unpickles the first shared result as another replaces a worker.
    """
    if HANDLES in sys.modules or "multiprocessing.connection" in sys.modules:
        with suppress(ImportError):  # the program may have given up the right to read it
            import_module(HANDLES)


os.register_at_fork(before=_import_handles_before_fork)
own_method(HostAllocator, "allocate")
