"""Buffer: a range of a device's memory."""
cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t

from hal.core.bits cimport ANY_USAGE, FOR_TRANSFER, READ, WRITE
from hal.core.brief cimport is_brief
from hal.core.checks cimport resolve_length, to_length, to_size, to_wait
from hal.core.command cimport Access
from hal.core.draft cimport close_draft, Draft, open_immediate_draft
from hal.core.guard cimport may_conflict, wait_for_conflicts
from hal.core.immediate cimport run_now
from hal.core.mapping cimport (
    array_over, export_bytes, fit_shape, Mapping, open_mapping, prepare, require_mappable,
)
from hal.core.memory cimport check_owner, Memory, new_view, to_dtype
from hal.core.operand cimport check_memory
from hal.core.transfers cimport draft_copy, draft_fill, draft_read
from hal.runtime.trace cimport is_tracing

import numpy as np

from hal.core.errors import PermissionDeniedError
from hal.core.flags import BufferUsage, MappingMode, MemoryAccess, MemoryType
from hal.core.pickling import reduce_buffer

cnp.import_array()


class UnmappableExportError(PermissionDeniedError, BufferError):
    """The buffer protocol or DLPack, which want a BufferError, asked for what cannot be mapped."""


cdef class Buffer(Mappable):
    """A range of a device's memory. Get one from an `Allocator`.

    Its methods first wait for queued work that conflicts with them, unless `wait` is false. It has
    the buffer protocol and DLPack where the host can see it, and it pickles by value.
    """

    @property
    def memory_type(self):
        """Where the memory lives and who can see it."""
        return MemoryType(self.type_bits)

    @property
    def allowed_access(self):
        """What may be done to the memory."""
        return MemoryAccess(self.access_bits)

    @property
    def usage(self):
        """What the buffer may take part in."""
        return BufferUsage(self.usage_bits)

    def __len__(self):
        return self.size

    def __repr__(self):
        limits = [repr(flags) for flags in (self.allowed_access, self.usage) if flags.name != "ALL"]
        return f"<hal.{type(self).__name__} of {', '.join([f'{self.size} bytes', *limits])}>"

    def subspan(self, offset, length=None):
        """Return a buffer on part of this one's bytes."""
        cdef int64_t start = to_size(offset, "offset")
        cdef int64_t size = resolve_length(self.size, start, to_length(length, "length"), "offset")
        cdef Buffer span = self.new_span()
        span.address, span.pointer, span.size = self.address + start, self.pointer + start, size
        span.type_bits, span.access_bits = self.type_bits, self.access_bits
        span.usage_bits, span.off_host = self.usage_bits, self.off_host
        span.device, span.allocator = self.device, self.allocator
        span.owner = self if self.owner is None else self.owner
        return span

    def fill(self, pattern, offset=0, length=None, *, wait=True):
        """Repeat `pattern`: bytes, a NumPy scalar, or an int from 0 to 255."""
        cdef Draft draft
        open_immediate_draft(&draft, to_wait(wait))
        try:
            draft_fill(&draft, self, pattern, offset, length)
            run_now(&draft)
        finally:
            close_draft(&draft)

    def write(self, data, offset=0, *, wait=True):
        """Copy all of `data`, an array or bytes, to `offset`."""
        copy_now(self, data, offset, None, None, to_wait(wait))

    def copy_from(self, src, dst_offset=0, src_offset=0, length=None, *, wait=True):
        """Copy `length` bytes of `src`, by default the rest of it, into this buffer."""
        copy_now(self, src, dst_offset, src_offset, length, to_wait(wait))

    def read(self, offset=0, length=None, *, wait=True):
        """Return a copy of `length` bytes, by default the rest."""
        cdef int64_t start = to_size(offset, "offset")
        cdef int64_t size = resolve_length(self.size, start, to_length(length, "length"), "offset")
        cdef bint may_wait = to_wait(wait)
        check_memory(self, "the buffer", READ, FOR_TRANSFER)
        if is_brief(size) and not (self.off_host or may_conflict() or is_tracing()):
            return PyBytes_FromStringAndSize(<char*>self.address + start, size)
        cdef Memory target = Memory.__new__(Memory)
        target.size, target.owner = size, PyBytes_FromStringAndSize(NULL, size)
        target.address = <uint64_t>PyBytes_AS_STRING(target.owner)
        target.access_bits, target.usage_bits = WRITE, ANY_USAGE
        read_now(target, self, start, may_wait)
        return target.owner

    def read_into(self, dst, offset=0, *, wait=True):
        """Fill all of `dst`, an array or writable bytes, from `offset`."""
        read_now(dst, self, offset, to_wait(wait))

    @cython.binding(True)
    def map(self, access, offset=0, length=None, mode=MappingMode.SCOPED, *, wait=True):
        """Open a range to the host. A SCOPED mapping bars runs and submissions that conflict."""
        cdef bint may_wait = to_wait(wait)
        cdef Mapping mapping = open_mapping(self, access, offset, length, mode)
        try:
            if may_wait and may_conflict():
                wait_for_conflicts(&mapping.bytes_used, 1, mapping.access_bits & READ)
                check_owner(self)
            prepare(mapping)
        except BaseException:
            mapping.close()
            raise
        return mapping

    @cython.binding(True)
    def asarray(self, dtype=np.uint8, shape=None, *, wait=True):
        """Return an array on the buffer's bytes, without a copy. One axis of `shape` may be -1."""
        expose(self, to_wait(wait))
        return array_over(self, self.pointer, self.size, self.access_bits, dtype, shape)

    def view(self, dtype, shape=None):
        """Return a typed, sliceable operand on the buffer, for a device of any kind."""
        cdef cnp.dtype item = to_dtype(dtype)
        return new_view(self, self.address, item, fit_shape(self.size, item, shape))

    def __getbuffer__(self, Py_buffer* view, int flags):
        expose_for_export(self)
        export_bytes(view, self, self.pointer, self.size, self.access_bits, flags)

    def __dlpack__(self, **options):
        """Export the bytes as one axis of uint8. For another dtype, export `asarray(dtype)`."""
        expose_for_export(self)
        return self.asarray(wait=False).__dlpack__(**options)

    def __dlpack_device__(self):
        """Return DLPack's name for the CPU, where the exported bytes are."""
        return 1, 0

    def __reduce_ex__(self, protocol):
        return reduce_buffer(self, protocol, self.off_host)

    cdef Buffer new_span(self):
        return Buffer.__new__(type(self))


cdef inline int copy_now(dst, src, dst_offset, src_offset, length, bint may_wait) except -1:
    cdef Draft draft
    open_immediate_draft(&draft, may_wait)
    try:
        draft_copy(&draft, dst, src, dst_offset, src_offset, length)
        return run_now(&draft)
    finally:
        close_draft(&draft)


cdef int read_now(dst, Buffer src, offset, bint may_wait) except -1:
    cdef Draft draft
    open_immediate_draft(&draft, may_wait)
    try:
        draft_read(&draft, dst, src, offset)
        return run_now(&draft)
    finally:
        close_draft(&draft)


cdef int expose(Buffer buffer, bint may_wait) except -1:
    """Make ready to hand the host a view of all of the buffer."""
    cdef Access whole = Access(buffer.address, buffer.address + buffer.size,
                               buffer.access_bits & WRITE != 0)
    require_mappable(buffer, READ)
    if may_wait and may_conflict():
        wait_for_conflicts(&whole, 1, True)
        check_owner(buffer)
    return 0


cdef int expose_for_export(Buffer buffer) except -1:
    try:
        return expose(buffer, True)
    except PermissionDeniedError as error:
        raise UnmappableExportError(*error.args) from None
