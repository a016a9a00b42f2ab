"""The part of an allocator that every back end shares: checking what is asked for."""
cimport numpy as cnp

from hal.core.bits cimport ANY_ACCESS, ANY_USAGE
from hal.core.checks cimport to_flags, to_size
from hal.core.memory cimport is_revocable, owner_of, Revocable
from hal.core.operand cimport refuse_memory
from hal.core.run cimport WatchedAddress

from hal.core.errors import InvalidArgumentError, PermissionDeniedError
from hal.core.flags import BufferUsage, MemoryAccess, MemoryType

cnp.import_array()

cdef object DEFAULT_ALIGNMENT = 64


cdef class Allocator:
    """Makes the buffers of one device. Get it from `Device.allocator`."""

    def __repr__(self):
        return f"<hal.{type(self).__name__} of {self.device!r}>"

    def allocate(self, size, *, memory_type=None, usage=None, access=None,
                 alignment=64, bint zero=True, bint shared=False):
        """Return a buffer of `size` bytes, all zero unless `zero` is false.

        `usage` and `access` permit everything unless they are given. With `shared`, the buffer
        reaches other processes through multiprocessing without a copy.
        """
        cdef Request request
        read_request(self, &request, memory_type, usage, access)
        request.size = to_size(size, "size")
        request.zero = zero
        request.shared = shared
        if alignment is not DEFAULT_ALIGNMENT:
            request.alignment = to_size(alignment, "alignment")
            if request.alignment == 0 or request.alignment & (request.alignment - 1):
                raise InvalidArgumentError(f"alignment is {alignment}, but must be a power of two")
        cdef Buffer buffer = self.new_buffer(&request)
        buffer.access_bits = ANY_ACCESS
        return finish(self, buffer, &request)

    def wrap(self, obj, *, memory_type=None, usage=None, access=None):
        """Return a buffer on the memory of `obj`, a contiguous array or bytes, without a copy."""
        cdef Request request
        cdef WatchedAddress watched
        read_request(self, &request, memory_type, usage, access)
        cdef Buffer buffer = finish(self, self.wrap_object(obj, &request), &request)
        if is_revocable(owner_of(buffer)):  # its ndarrays and mappings cannot check the bytes
            (<Revocable>owner_of(buffer)).pin(&watched)
        return buffer

    @property
    def statistics(self):
        """An `AllocatorStatistics`: the bytes in use, and those kept idle for reuse."""
        raise NotImplementedError

    def trim(self):
        """Give idle memory back now."""
        raise NotImplementedError

    cdef Buffer new_buffer(self, const Request* request):
        raise NotImplementedError

    cdef Buffer wrap_object(self, object source, const Request* request):
        raise NotImplementedError


cdef int to_some_flags(object value, object kind, const char* name) except -1:
    cdef int bits = to_flags(value, kind, name, 0)
    if bits == 0:
        raise InvalidArgumentError(f"{name.decode()} is empty, so it would permit nothing")
    return bits


cdef inline int read_request(Allocator allocator, Request* request, memory_type, usage,
                             access) except -1:
    if allocator.device is None:
        raise TypeError("allocators come from a device: use hal.device().allocator")
    if allocator.device.closed:
        allocator.device.require_open()
    # Field by field: copying a struct that was just written stalls the CPU.
    request.size, request.alignment, request.zero, request.shared = 0, 64, False, False
    request.type_bits = 0 if memory_type is None else to_flags(
        memory_type, MemoryType, "memory_type", 0)
    request.access_bits = 0 if access is None else to_some_flags(access, MemoryAccess, "access")
    request.usage_bits = ANY_USAGE if usage is None else to_some_flags(usage, BufferUsage, "usage")
    return 0


cdef inline Buffer finish(Allocator allocator, Buffer buffer, const Request* request):
    buffer.allocator = allocator
    buffer.device = allocator.device
    buffer.off_host = not allocator.device.is_host
    buffer.usage_bits = request.usage_bits
    if request.type_bits & ~buffer.type_bits:
        raise PermissionDeniedError(f"memory_type asks for {MemoryType(request.type_bits).name}, "
                                    f"but the memory is {MemoryType(buffer.type_bits).name}")
    if request.access_bits & ~buffer.access_bits:
        refuse_memory(buffer, "obj", request.access_bits, ANY_USAGE)
    if request.access_bits:
        buffer.access_bits = request.access_bits
    return buffer
