"""Buffers in a Vulkan device's memory."""
cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memset

from hal.core.allocator cimport Allocator, Request
from hal.core.backend cimport Backend
from hal.core.buffer cimport Buffer
from hal.runtime.lock cimport Lock, lock, unlock
from hal.runtime.pool cimport Context
from hal.runtime.transfer cimport parallel_fill
from hal.vulkan cimport loader
from hal.vulkan.api cimport *
from hal.vulkan.engine cimport Engine, Streams, zero_blocks
from hal.vulkan.gpu cimport Gpu
from hal.vulkan.heap cimport (
    NO_KIND, SLOT_ALIGNMENT, Heap, Place, acquire, find_kind, hold, largest_block, link_of,
    offset_of, release, release_all, round_to_class,
)
from hal.vulkan.loader cimport check, require_unforked
from hal.vulkan.tuning cimport ZEROED_AHEAD

from hal.core.errors import InvalidArgumentError, PermissionDeniedError, ResourceExhaustedError
from hal.core.flags import MemoryType
from hal.core.statistics import AllocatorStatistics


cdef enum:
    MOST_STOCKED = ZEROED_AHEAD // 4
    STOCKED_SIZES = MOST_STOCKED // SLOT_ALIGNMENT + 1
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
cdef class Stock:
    """Counts an allocator's bytes, and keeps small device-local blocks that are already zero."""

    cdef Engine engine
    cdef Lock lock
    cdef int64_t live_bytes
    cdef int64_t peak_bytes
    cdef Place zeroed[STOCKED_SIZES]  # a list for each size

    def __cinit__(self, Engine engine):
        self.engine = engine

    def __dealloc__(self):
        if self.engine is not None:
            self.empty()

    cdef void empty(self) noexcept nogil:
        cdef Place blocks
        cdef int index
        for index in range(0 if loader.is_forked else STOCKED_SIZES):
            lock(&self.lock)
            blocks = self.zeroed[index]
            self.zeroed[index].chunk = NULL
            unlock(&self.lock)
            release_all(self.engine.streams.toolkit.heap, &blocks)

    cdef void count(self, int64_t size) noexcept nogil:
        lock(&self.lock)
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        unlock(&self.lock)

    cdef VkResult take_zeroed(self, int64_t size, Place* block) noexcept nogil:
        size = round_to_class(max(size, 1))
        cdef Place* stocked = &self.zeroed[size // SLOT_ALIGNMENT]
        lock(&self.lock)
        block[0] = stocked[0]
        if block.chunk != NULL:
            stocked[0] = link_of(block[0])[0]
        unlock(&self.lock)
        if block.chunk != NULL:
            return VK_SUCCESS
        cdef VkResult result = acquire_zeroed(&self.engine.streams, size, ZEROED_AHEAD // size,
                                              block)
        if result:
            return result
        cdef Place spare, spares = link_of(block[0])[0]
        lock(&self.lock)
        while spares.chunk != NULL:
            spare, spares = spares, link_of(spares)[0]
            hold(stocked, spare)
        unlock(&self.lock)
        return VK_SUCCESS

    cdef VkResult take(self, int kind, int64_t size, bint zero, Place* block) noexcept nogil:
        cdef Streams* streams = &self.engine.streams
        if not zero or kind & 1:
            return acquire(streams.toolkit.heap, kind, size, block)
        if size <= MOST_STOCKED:
            return self.take_zeroed(size, block)
        return acquire_zeroed(streams, size, 1, block)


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
    cdef Stock stock
    cdef Place block

    def __dealloc__(self):
        if self.stock is not None and not loader.is_forked:
            self.stock.count(-self.size)
            release(self.stock.engine.streams.toolkit.heap, self.block)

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
    cdef const Gpu* gpu = root.stock.engine.streams.toolkit.gpu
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

    cdef Stock stock

    def __cinit__(self, Backend device, Engine engine):
        self.device = device
        self.stock = Stock(engine)

    @property
    def statistics(self):
        """The bytes in this allocator's buffers, and those in allocations that are wholly idle."""
        require_unforked()
        cdef Stock stock = self.stock
        cdef Heap* heap = &stock.engine.heap.heap
        return AllocatorStatistics(read_locked(&stock.lock, &stock.live_bytes),
                                   read_locked(&stock.lock, &stock.peak_bytes),
                                   read_locked(&heap.lock, &heap.idle), heap.idle_limit)

    @property
    def reserved_bytes(self):
        """All that hal holds of the driver's memory: buffers, staging, recordings and idle."""
        require_unforked()
        cdef Heap* heap = &self.stock.engine.heap.heap
        return read_locked(&heap.lock, &heap.reserved)

    def trim(self):
        """Give idle memory back to the driver now."""
        self.stock.empty()
        self.stock.engine.release_idle()

    cdef Buffer new_buffer(self, const Request* request):
        require_unforked()
        if request.shared:
            raise InvalidArgumentError("shared=True is for host memory: use the host's allocator")
        cdef Stock stock = self.stock
        cdef int kind = choose_kind(&stock.engine.heap.heap, request.type_bits)
        cdef int64_t natural = MAP_ALIGNMENT if kind & 1 else SLOT_ALIGNMENT
        cdef int64_t size = min(request.size, <int64_t>1 << 61) + min(
            max(request.alignment - natural, 0), <int64_t>1 << 61)
        cdef int64_t largest = largest_block(&stock.engine.heap.heap, kind)
        if size > largest:
            raise ResourceExhaustedError(
                f"size is {request.size} at alignment {request.alignment}; "
                f"the limit for one buffer on {self.device!r} is {largest}")
        cdef VulkanBuffer buffer = VulkanBuffer.__new__(VulkanBuffer)
        cdef VkResult result
        with nogil:
            result = stock.take(kind, size, request.zero, &buffer.block)
            if result == VK_ERROR_OUT_OF_DEVICE_MEMORY:
                stock.empty()
                result = stock.take(kind, size, request.zero, &buffer.block)
        if result in (VK_ERROR_OUT_OF_DEVICE_MEMORY, VK_ERROR_OUT_OF_HOST_MEMORY):
            raise ResourceExhaustedError(f"{self.device!r} has no memory for {size} bytes")
        check(result, "allocate a buffer")
        buffer.stock, buffer.size = stock, request.size
        stock.count(request.size)
        buffer.address = (buffer.block.address + request.alignment - 1) & -request.alignment
        buffer.type_bits = type_bits_of(buffer.block.chunk.flags if kind & 1 else LOCAL)
        if kind & 1:
            buffer.pointer = <char*>buffer.address
            buffer.type_bits |= 0 if stock.engine.heap.heap.gpu.is_discrete else HOST_LOCAL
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
    context.pool = buffer.stock.engine.streams.toolkit.host_pool
    with nogil:
        parallel_fill(&context, buffer.pointer, buffer.size, "\0", 1)
    return 0 if buffer.block.chunk.flags & COHERENT else buffer.flush_range(0, buffer.size)
