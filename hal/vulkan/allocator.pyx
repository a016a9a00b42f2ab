"""Buffers in a Vulkan device's memory."""
cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memset

from hal.core.allocator cimport Allocator, Request
from hal.core.backend cimport Backend
from hal.core.buffer cimport Buffer
from hal.runtime.context cimport Context
from hal.runtime.lock cimport Lock, lock, unlock
from hal.runtime.transfer cimport parallel_fill
from hal.vulkan cimport loader
from hal.vulkan.api cimport *
from hal.vulkan.engine cimport Engine, Streams, zero_blocks
from hal.vulkan.exiting cimport enter_driver, leave_driver
from hal.vulkan.gpu cimport Gpu
from hal.vulkan.heap cimport (
    NO_KIND, SLOT_ALIGNMENT, Heap, Place, acquire, find_kind, hold, largest_block, link_of,
    offset_of, release, release_all, round_to_class, stock_zeroed, take_zeroed,
)
from hal.vulkan.loader cimport check, require_unforked
from hal.vulkan.tuning cimport MOST_STOCKED, ZEROED_AHEAD

from hal.core.errors import InvalidArgumentError, PermissionDeniedError, ResourceExhaustedError
from hal.core.flags import MemoryType
from hal.core.statistics import AllocatorStatistics


cdef enum:
    MAP_ALIGNMENT = 64  # what Vulkan promises of a mapping
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
    COHERENT = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT

cdef int HOST_LOCAL = MemoryType.HOST_LOCAL, DEVICE_VISIBLE = MemoryType.DEVICE_VISIBLE
# The bit of MemoryType for each of Vulkan's flags, from the lowest.
cdef int[4] TYPE_BITS = [MemoryType.DEVICE_LOCAL, MemoryType.HOST_VISIBLE, MemoryType.HOST_COHERENT,
                         MemoryType.HOST_CACHED]


@cython.final
@cython.no_gc
cdef class Account:
    """Counts the bytes in an allocator's buffers, and keeps their heap alive."""

    cdef Engine engine
    cdef Lock lock
    cdef int64_t live_bytes
    cdef int64_t peak_bytes

    def __cinit__(self, Engine engine):
        self.engine = engine

    cdef void count(self, int64_t size) noexcept nogil:
        lock(&self.lock)
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        unlock(&self.lock)


cdef VkResult take_block(Streams* streams, int kind, int64_t size, bint zero,
                         Place* block) noexcept nogil:
    """A mapped block is left for the host to zero."""
    cdef Heap* heap = streams.toolkit.heap
    if not zero or kind & 1:
        return acquire(heap, kind, size, block)
    if size > MOST_STOCKED:
        return acquire_zeroed(streams, size, 1, block)
    size = round_to_class(max(size, 1))
    if take_zeroed(heap, size, block):
        return VK_SUCCESS
    cdef VkResult result = acquire_zeroed(streams, size, ZEROED_AHEAD // size, block)
    if result == VK_SUCCESS:
        stock_zeroed(heap, size, link_of(block[0])[0])
    return result


cdef VkResult acquire_zeroed(Streams* streams, int64_t size, int64_t most,
                             Place* blocks) noexcept nogil:
    """Make a list of 1 to `most` zeroed device-local blocks."""
    cdef VkResult result = VK_SUCCESS
    cdef Place block
    blocks.chunk = NULL
    while most and not result:
        result = acquire(streams.toolkit.heap, streams.toolkit.local_kind, size, &block)
        if result == VK_SUCCESS:
            hold(blocks, block)
        most -= 1
    if blocks.chunk != NULL:
        result = zero_blocks(streams, blocks[0], size)
    if result:
        release_all(streams.toolkit.heap, blocks)
    return result


@cython.final
@cython.no_gc_clear
cdef class VulkanBuffer(Buffer):
    """A buffer in a Vulkan device's memory. Get one from `hal.device("vulkan").allocator`."""

    # A subspan has neither, but an `owner`.
    cdef Account account
    cdef Place block
    cdef object __weakref__  # in the class that has __dealloc__, so that it is cleared before that

    def __dealloc__(self):
        if self.account is not None and not loader.is_forked:
            self.account.count(-self.size)
            release(self.account.engine.streams.toolkit.heap, self.block)

    cdef Buffer new_span(self):
        return VulkanBuffer.__new__(VulkanBuffer)

    cdef int flush_range(self, int64_t offset, int64_t length) except -1:
        return synchronize(self, offset, length, True)

    cdef int invalidate_range(self, int64_t offset, int64_t length) except -1:
        return synchronize(self, offset, length, False)


cdef int synchronize(VulkanBuffer buffer, int64_t offset, int64_t length, bint flushes) except -1:
    """Widen a range to whole atoms, which stay within the buffer's slot, and pass it on."""
    require_unforked()
    cdef VulkanBuffer root = buffer if buffer.owner is None else <VulkanBuffer?>buffer.owner
    cdef const Gpu* gpu = root.account.engine.streams.toolkit.gpu
    cdef int64_t atom = gpu.limits.nonCoherentAtomSize
    cdef int64_t start = offset_of(Place(root.block.chunk, buffer.address + offset))
    cdef VkMappedMemoryRange whole = blank_VkMappedMemoryRange()
    whole.memory, whole.offset = root.block.chunk.memory, start & -atom
    whole.size = ((start + length + atom - 1) & -atom) - whole.offset
    if flushes:
        return check(gpu.vk.vkFlushMappedMemoryRanges(gpu.handle, 1, &whole), "flush a mapping")
    return check(gpu.vk.vkInvalidateMappedMemoryRanges(gpu.handle, 1, &whole),
                 "invalidate a mapping")


@cython.final
cdef class VulkanAllocator(Allocator):
    """Makes buffers that share a few large allocations. Get it from `Device.allocator`.

    Memory is device-local, and hidden from the host, unless `memory_type` has a HOST bit.
    """

    cdef Account account

    def __cinit__(self, Backend device, Engine engine):
        self.device = device
        self.account = Account(engine)

    @property
    def statistics(self):
        """The bytes in this allocator's buffers, and those in allocations that are wholly idle."""
        require_unforked()
        cdef Account account = self.account
        cdef Heap* heap = &account.engine.heap.heap
        return AllocatorStatistics(read_locked(&account.lock, &account.live_bytes),
                                   read_locked(&account.lock, &account.peak_bytes),
                                   read_locked(&heap.lock, &heap.idle), heap.idle_limit)

    @property
    def reserved_bytes(self):
        """All that hal holds of the driver's memory: buffers, staging, recordings and idle."""
        require_unforked()
        cdef Heap* heap = &self.account.engine.heap.heap
        return read_locked(&heap.lock, &heap.reserved)

    def trim(self):
        """Give idle memory back to the driver now."""
        self.account.engine.release_idle()

    cdef Buffer new_buffer(self, const Request* request):
        require_unforked()
        if request.shared:
            raise InvalidArgumentError("shared=True is for host memory: use the host's allocator")
        cdef Account account = self.account
        cdef int kind = choose_kind(&account.engine.heap.heap, request.type_bits)
        cdef int64_t natural = MAP_ALIGNMENT if kind & 1 else SLOT_ALIGNMENT
        cdef int64_t size = min(request.size, <int64_t>1 << 61) + min(
            max(request.alignment - natural, 0), <int64_t>1 << 61)
        cdef int64_t largest = largest_block(&account.engine.heap.heap, kind)
        if size > largest:
            raise ResourceExhaustedError(
                f"size is {request.size} at alignment {request.alignment}; "
                f"the limit for one buffer on {self.device!r} is {largest}")
        cdef VulkanBuffer buffer = VulkanBuffer.__new__(VulkanBuffer)
        cdef VkResult result
        with nogil:
            result = enter_driver() or take_block(&account.engine.streams, kind, size, request.zero,
                                                  &buffer.block)
            leave_driver()
        if result in (VK_ERROR_OUT_OF_DEVICE_MEMORY, VK_ERROR_OUT_OF_HOST_MEMORY):
            raise ResourceExhaustedError(f"{self.device!r} has no memory for {size} bytes")
        check(result, "allocate a buffer")
        buffer.account, buffer.size = account, request.size
        account.count(request.size)
        buffer.address = (buffer.block.address + request.alignment - 1) & -request.alignment
        buffer.type_bits = type_bits_of(buffer.block.chunk.flags if kind & 1 else LOCAL)
        if kind & 1:
            buffer.pointer = <char*>buffer.address
            buffer.type_bits |= 0 if account.engine.heap.heap.gpu.is_discrete else HOST_LOCAL
            if request.zero and request.size:
                zero_mapping(buffer)
        return buffer

    cdef Buffer wrap_object(self, object source, const Request* request):
        raise InvalidArgumentError(
            "a Vulkan device cannot wrap host memory: pass the array to the operation as it is, "
            "or allocate with MemoryType.HOST_VISIBLE and use asarray")


cdef int64_t read_locked(Lock* mutex, const int64_t* count) noexcept:
    lock(mutex)
    cdef int64_t value = count[0]
    unlock(mutex)
    return value


cdef int type_bits_of(VkMemoryPropertyFlags flags) noexcept:
    cdef int index, bits = DEVICE_VISIBLE if flags & LOCAL else DEVICE_VISIBLE | HOST_LOCAL
    for index in range(4):
        bits |= TYPE_BITS[index] if flags >> index & 1 else 0
    return bits


cdef int choose_kind(const Heap* heap, int type_bits) except -1:
    cdef VkMemoryPropertyFlags wish, flags = 0
    cdef int index, kind
    for index in range(4):
        flags |= (type_bits & TYPE_BITS[index] != 0) << index
    if not (flags & ~LOCAL or type_bits & HOST_LOCAL):
        return find_kind(heap, LOCAL)
    for wish in (COHERENT | CACHED, COHERENT, 0):
        kind = find_kind(heap, flags | VISIBLE | wish)
        if kind != NO_KIND:
            return kind
    raise PermissionDeniedError(
        f"memory_type asks for {MemoryType(type_bits).name}, but the device has no such memory")


cdef int zero_mapping(VulkanBuffer buffer) except -1:
    cdef Context context
    memset(&context, 0, sizeof(context))
    context.pool = buffer.account.engine.streams.toolkit.host_pool
    cdef VkResult result
    with nogil:
        result = enter_driver() or parallel_fill(&context, buffer.pointer, buffer.size, "\0", 1)
        leave_driver()
    check(result, "zero a buffer")
    return 0 if buffer.block.chunk.flags & COHERENT else buffer.flush_range(0, buffer.size)
