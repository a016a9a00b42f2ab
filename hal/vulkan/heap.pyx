"""Sub-allocates device memory in size classes, and finds the chunk that holds an address."""
cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memmove

from hal.core.command cimport ON_DEVICE
from hal.native.sync cimport (
    Atomic, add_relaxed, coarse_now, load_relaxed, name_thread, replace_seq, sleep_while,
    start_thread, store_seq,
)
from hal.runtime.lock cimport Lock, lock, unlock
from hal.vulkan cimport loader
from hal.vulkan.api cimport *
from hal.vulkan.exiting cimport enter_driver, leave_driver
from hal.vulkan.gpu cimport Gpu, LogicalDevice
from hal.vulkan.loader cimport check
from hal.vulkan.tuning cimport (
    IDLE_ALLOWANCE, IDLE_SECONDS, LARGEST_SHARED_CHUNK, MOST_IDLE_BYTES, SMALLEST_CHUNK,
)
from hal.vulkan.vector cimport append

import atexit


cdef extern from *:
    int leading_zeros "__builtin_clzll"(uint64_t) nogil

cdef enum:
    PLAIN_FLAGS = (VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
                   | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)

cdef Atomic addresses_given  # by all devices; 2**62 of them outlast any process
cdef int64_t SECOND = 1_000_000_000

# One thread, which lives while any heap has idle chunks or a stock, gives them back. It holds this
# lock, which guards the next two, whenever it is in a heap or in the driver.
cdef Lock sweep_lock
cdef Heap* all_heaps
cdef bint is_exiting
cdef Atomic is_sweeping


@cython.final
@cython.no_gc
cdef class HeapOwner:
    """The device memory of one logical device."""

    def __cinit__(self, LogicalDevice logical):
        cdef Gpu* gpu = &logical.gpu
        cdef VkBuffer probe
        cdef VkMemoryRequirements needs
        self.logical = logical
        self.heap.gpu = gpu
        self.heap.classes = <SizeClass*>calloc(MEMORY_KINDS * SIZE_CLASSES, sizeof(SizeClass))
        if self.heap.classes == NULL:
            raise MemoryError()
        # Buffers of one usage all allow the same memory types.
        check(create_buffer(gpu, SLOT_ALIGNMENT, &probe), "create a buffer")
        gpu.vk.vkGetBufferMemoryRequirements(gpu.handle, probe, &needs)
        gpu.vk.vkDestroyBuffer(gpu.handle, probe, NULL)
        self.heap.usable_types = needs.memoryTypeBits
        cdef int local = find_kind(&self.heap, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
        self.heap.idle_limit = min(<int64_t>MOST_IDLE_BYTES, heap_size_of(gpu, local) // 8)
        with nogil:
            enlist_heap(&self.heap)

    def __dealloc__(self):
        if self.heap.classes != NULL and not loader.is_forked:
            with nogil:
                delist_heap(&self.heap)
                if enter_driver() == VK_SUCCESS:
                    trim(&self.heap)  # each block's holder also holds this object, so all are idle
                leave_driver()
            free(self.heap.classes)
            free(self.heap.chunks.items)


cdef int find_kind(const Heap* heap, VkMemoryPropertyFlags flags) noexcept nogil:
    cdef uint32_t index, found
    for index in range(heap.gpu.memory.memoryTypeCount):
        found = heap.gpu.memory.memoryTypes[index].propertyFlags
        if heap.usable_types >> index & 1 and found & flags == flags and not found & ~PLAIN_FLAGS:
            return 2 * index + (flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT != 0)
    return NO_KIND


cdef inline int64_t heap_size_of(const Gpu* gpu, int kind) noexcept nogil:
    return gpu.memory.memoryHeaps[gpu.memory.memoryTypes[kind // 2].heapIndex].size


cdef int64_t largest_block(const Heap* heap, int kind) noexcept nogil:
    return min(heap.gpu.largest_allocation, heap_size_of(heap.gpu, kind)) & -SLOT_ALIGNMENT


cdef inline int step_shift(int64_t size) noexcept nogil:
    """There are eight classes to a doubling, so at most an eighth is wasted."""
    return 60 - leading_zeros((size - 1) | 8 * SLOT_ALIGNMENT)


cdef int64_t round_to_class(int64_t size) noexcept nogil:
    return ((size - 1) | ((<int64_t>1 << step_shift(size)) - 1)) + 1


cdef inline int class_of(int64_t size) noexcept nogil:
    return 8 * (step_shift(size) - step_shift(1)) + ((size - 1) >> step_shift(size))


cdef inline SizeClass* class_at(Heap* heap, int kind, int size_class) noexcept nogil:
    return heap.classes + kind * SIZE_CLASSES + size_class


cdef VkResult create_buffer(const Gpu* gpu, int64_t size, VkBuffer* buffer) noexcept nogil:
    cdef VkBufferCreateInfo info = blank_VkBufferCreateInfo()
    info.size = size
    info.usage = (VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT
                  | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
                  | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT)
    return gpu.vk.vkCreateBuffer(gpu.handle, &info, NULL, buffer)


cdef VkResult back_chunk(const Gpu* gpu, Chunk* chunk) noexcept nogil:
    """Give a chunk its buffer, its memory and its addresses."""
    cdef VkBuffer buffer
    cdef VkResult result = create_buffer(gpu, chunk.size, &buffer)
    if result:
        return result
    chunk.buffer = buffer
    cdef VkMemoryRequirements needs
    gpu.vk.vkGetBufferMemoryRequirements(gpu.handle, buffer, &needs)
    if <int64_t>needs.size > heap_size_of(gpu, chunk.kind):
        return VK_ERROR_OUT_OF_DEVICE_MEMORY
    cdef VkMemoryAllocateFlagsInfo addressed = blank_VkMemoryAllocateFlagsInfo()
    addressed.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
    cdef VkMemoryAllocateInfo info = blank_VkMemoryAllocateInfo()
    info.pNext = &addressed
    info.allocationSize = needs.size
    info.memoryTypeIndex = chunk.kind // 2
    cdef VkDeviceMemory memory
    result = gpu.vk.vkAllocateMemory(gpu.handle, &info, NULL, &memory)
    if result:
        return result
    chunk.memory = memory
    result = gpu.vk.vkBindBufferMemory(gpu.handle, buffer, memory, 0)
    if result:
        return result
    cdef VkBufferDeviceAddressInfo asked = blank_VkBufferDeviceAddressInfo()
    asked.buffer = buffer
    chunk.device_address = gpu.vk.vkGetBufferDeviceAddress(gpu.handle, &asked)
    chunk.identity = ON_DEVICE | add_relaxed(&addresses_given, chunk.size)
    chunk.address = chunk.identity
    if chunk.kind & 1:
        return gpu.vk.vkMapMemory(gpu.handle, memory, 0, needs.size, 0, <void**>&chunk.address)
    return VK_SUCCESS


cdef void destroy_chunk(const Gpu* gpu, Chunk* chunk) noexcept nogil:
    gpu.vk.vkDestroyBuffer(gpu.handle, chunk.buffer, NULL)
    gpu.vk.vkFreeMemory(gpu.handle, chunk.memory, NULL)
    free(chunk.links)
    free(chunk)


cdef int64_t rank_of(const Heap* heap, uint64_t address) noexcept nogil:
    """Count the chunks that start at or before `address`."""
    cdef int64_t middle, low = 0, high = heap.chunks.count
    while low < high:
        middle = (low + high) // 2
        if (<Chunk**>heap.chunks.items)[middle].address <= address:
            low = middle + 1
        else:
            high = middle
    return low


cdef Place locate(Heap* heap, uint64_t address) noexcept nogil:
    cdef Chunk* chunk = NULL
    lock(&heap.lock)
    cdef int64_t rank = rank_of(heap, address)
    if rank:
        chunk = (<Chunk**>heap.chunks.items)[rank - 1]
        if address - chunk.address >= <uint64_t>chunk.size:
            chunk = NULL
    unlock(&heap.lock)
    return Place(chunk, address)


cdef void open_chunk(Heap* heap, Chunk* chunk) noexcept nogil:
    cdef SizeClass* size_class = class_at(heap, chunk.kind, chunk.size_class)
    chunk.previous, chunk.next = NULL, size_class.open
    if chunk.next != NULL:
        chunk.next.previous = chunk
    size_class.open = chunk


cdef void close_chunk(Heap* heap, Chunk* chunk) noexcept nogil:
    if chunk.next != NULL:
        chunk.next.previous = chunk.previous
    if chunk.previous != NULL:
        chunk.previous.next = chunk.next
    else:
        class_at(heap, chunk.kind, chunk.size_class).open = chunk.next


cdef Place take_slot(Heap* heap, Chunk* chunk) noexcept nogil:
    cdef Place block = chunk.free
    if block.chunk != NULL:
        chunk.free = link_of(block)[0]
    else:
        block = Place(chunk, chunk.address + chunk.untouched * chunk.slot_size)
        chunk.untouched += 1
    if chunk.used == 0:
        heap.idle -= chunk.size
    chunk.used += 1
    heap.live += chunk.slot_size
    heap.peak = max(heap.peak, heap.live)
    if chunk.used == chunk.slot_count:
        close_chunk(heap, chunk)
    return block


cdef bint enter_chunk(Heap* heap, Chunk* chunk) noexcept nogil:
    cdef int64_t rank = rank_of(heap, chunk.address)
    if append(&heap.chunks, sizeof(Chunk*)) == NULL:
        return False
    cdef Chunk** at = <Chunk**>heap.chunks.items + rank
    memmove(at + 1, at, (heap.chunks.count - 1 - rank) * sizeof(Chunk*))
    at[0] = chunk
    class_at(heap, chunk.kind, chunk.size_class).bytes += chunk.size
    heap.reserved += chunk.size
    heap.idle += chunk.size
    open_chunk(heap, chunk)
    return True


cdef int64_t idle_budget(const Heap* heap, int64_t slot_size, int64_t chunk_size) noexcept nogil:
    """Return the bytes that may stay idle beside a new chunk with one slot in use.

    All chunks together stay within 1.5 times the peak of what was asked for: 4/3 of the peak of
    the slots, which are up to 9/8 of that.
    """
    cdef int64_t peak = max(heap.peak, heap.live + slot_size)
    return peak + peak // 3 + IDLE_ALLOWANCE - (heap.reserved - heap.idle) - chunk_size


cdef VkResult grow(Heap* heap, int kind, int64_t slot_size, int64_t slot_count,
                   Place* block) noexcept nogil:
    """Take the first slot of a new chunk."""
    lock(&heap.lock)
    cdef int64_t idle_room = idle_budget(heap, slot_size, slot_size * slot_count)
    unlock(&heap.lock)
    shrink(heap, idle_room, INT64_MAX)
    lock(&heap.lock)
    cdef bint is_full = heap.chunks.count >= heap.gpu.limits.maxMemoryAllocationCount
    unlock(&heap.lock)
    if is_full:
        return VK_ERROR_OUT_OF_DEVICE_MEMORY
    cdef Chunk* chunk = <Chunk*>calloc(1, sizeof(Chunk))
    if chunk == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    chunk.kind, chunk.size_class = kind, class_of(slot_size)
    chunk.slot_size, chunk.slot_count, chunk.size = slot_size, slot_count, slot_size * slot_count
    chunk.flags = heap.gpu.memory.memoryTypes[kind // 2].propertyFlags
    chunk.links = <Place*>malloc(slot_count * sizeof(Place))
    cdef VkResult result = VK_ERROR_OUT_OF_HOST_MEMORY
    if chunk.links != NULL:
        result = back_chunk(heap.gpu, chunk)
    if result == VK_SUCCESS:
        lock(&heap.lock)
        if enter_chunk(heap, chunk):
            block[0] = take_slot(heap, chunk)
        else:
            result = VK_ERROR_OUT_OF_HOST_MEMORY
        unlock(&heap.lock)
    if result == VK_SUCCESS:
        return result
    destroy_chunk(heap.gpu, chunk)
    if result in (VK_ERROR_MEMORY_MAP_FAILED, VK_ERROR_TOO_MANY_OBJECTS):
        return VK_ERROR_OUT_OF_DEVICE_MEMORY
    return result


cdef VkResult acquire(Heap* heap, int kind, int64_t size, Place* block) noexcept nogil:
    cdef int64_t largest = largest_block(heap, kind)
    if size > largest:
        return VK_ERROR_OUT_OF_DEVICE_MEMORY
    size = min(round_to_class(max(size, 1)), largest)
    cdef SizeClass* size_class = class_at(heap, kind, class_of(size))
    lock(&heap.lock)
    cdef bint has_room = size_class.open != NULL
    if has_room:
        block[0] = take_slot(heap, size_class.open)
    # A class grows geometrically, so many small buffers need few allocations.
    cdef int64_t wanted = min(max(size_class.bytes // 4, <int64_t>SMALLEST_CHUNK),
                              <int64_t>LARGEST_SHARED_CHUNK, largest)
    unlock(&heap.lock)
    if has_room or grow(heap, kind, size, max(wanted // size, 1), block) == VK_SUCCESS:
        return VK_SUCCESS
    trim(heap)
    return grow(heap, kind, size, 1, block)


cdef void release(Heap* heap, Place block) noexcept nogil:
    cdef Chunk* chunk = block.chunk
    block.address -= offset_of(block) % chunk.slot_size
    lock(&heap.lock)
    hold(&chunk.free, block)
    if chunk.used == chunk.slot_count:
        open_chunk(heap, chunk)
    chunk.used -= 1
    heap.live -= chunk.slot_size
    if chunk.used == 0:
        heap.idle += chunk.size
        chunk.idle_since = coarse_now()
    cdef int64_t idle = heap.idle
    unlock(&heap.lock)
    if idle > heap.idle_limit:
        shrink(heap, heap.idle_limit, INT64_MAX)
    if idle:
        start_sweeper()


cdef void release_all(Heap* heap, Place* blocks) noexcept nogil:
    cdef Place block
    while blocks.chunk != NULL:
        block = blocks[0]
        blocks[0] = link_of(block)[0]
        release(heap, block)


cdef void stock_zeroed(Heap* heap, int64_t size, Place blocks) noexcept nogil:
    cdef Place block
    lock(&heap.lock)
    while blocks.chunk != NULL:
        block, blocks = blocks, link_of(blocks)[0]
        hold(&heap.zeroed[size // SLOT_ALIGNMENT], block)
    unlock(&heap.lock)
    start_sweeper()


cdef bint take_zeroed(Heap* heap, int64_t size, Place* block) noexcept nogil:
    cdef Place* stocked = &heap.zeroed[size // SLOT_ALIGNMENT]
    lock(&heap.lock)
    cdef Place first = stocked[0]
    if first.chunk != NULL:
        block[0], stocked[0] = first, link_of(first)[0]
    unlock(&heap.lock)
    return first.chunk != NULL


cdef void drop_stock(Heap* heap) noexcept nogil:
    """One stocked block keeps a whole chunk from being idle."""
    cdef Place blocks
    cdef int index
    for index in range(STOCKED_SIZES):
        lock(&heap.lock)
        blocks = heap.zeroed[index]
        heap.zeroed[index].chunk = NULL
        unlock(&heap.lock)
        release_all(heap, &blocks)


cdef Chunk* remove_idle_chunk(Heap* heap, int64_t idle_before) noexcept nogil:
    """Take out an idle chunk that is over the limit on its own, or else the one idle longest."""
    cdef Chunk** chunks = <Chunk**>heap.chunks.items
    cdef int64_t index, chosen = -1
    for index in range(heap.chunks.count):
        if chunks[index].used == 0:
            if chunks[index].size > heap.idle_limit:
                chosen = index
                break
            if chunks[index].idle_since < idle_before:
                chosen, idle_before = index, chunks[index].idle_since
    if chosen < 0:
        return NULL
    cdef Chunk* chunk = chunks[chosen]
    heap.chunks.count -= 1
    memmove(chunks + chosen, chunks + chosen + 1, (heap.chunks.count - chosen) * sizeof(Chunk*))
    close_chunk(heap, chunk)
    class_at(heap, chunk.kind, chunk.size_class).bytes -= chunk.size
    heap.reserved -= chunk.size
    heap.idle -= chunk.size
    return chunk


cdef int64_t shrink(Heap* heap, int64_t limit, int64_t idle_before) noexcept nogil:
    """Return the bytes that are still idle."""
    cdef Chunk* chunk
    cdef int64_t idle
    while True:
        lock(&heap.lock)
        idle = heap.idle
        chunk = remove_idle_chunk(heap, idle_before) if idle > limit else NULL
        unlock(&heap.lock)
        if chunk == NULL:
            return idle
        destroy_chunk(heap.gpu, chunk)


cdef void trim(Heap* heap) noexcept nogil:
    drop_stock(heap)
    shrink(heap, 0, INT64_MAX)


cdef void enlist_heap(Heap* heap) noexcept nogil:
    global all_heaps
    lock(&sweep_lock)
    heap.next = all_heaps
    all_heaps = heap
    unlock(&sweep_lock)


cdef void delist_heap(Heap* heap) noexcept nogil:
    cdef Heap** link = &all_heaps
    lock(&sweep_lock)
    while link[0] != NULL and link[0] != heap:
        link = &link[0].next
    if link[0] == heap:
        link[0] = heap.next
    unlock(&sweep_lock)


cdef bint sweep() noexcept nogil:
    """Return whether there will be more to give back."""
    cdef int64_t idle = 0
    lock(&sweep_lock)
    cdef Heap* heap = NULL if is_exiting else all_heaps
    while heap != NULL:
        drop_stock(heap)
        idle += shrink(heap, 0, coarse_now() - IDLE_SECONDS * SECOND)
        heap = heap.next
    unlock(&sweep_lock)
    return idle > 0


cdef void* sweep_until_empty(void* _unused) noexcept nogil:
    name_thread("hal-vulkan")
    while True:
        sleep_while(&is_sweeping, True, SECOND)
        if not sweep():
            # Whoever idles a chunk or stocks a block after the second look sees the flag down,
            # through the heap's lock, and starts another thread.
            store_seq(&is_sweeping, False)
            if not sweep() or not replace_seq(&is_sweeping, False, True):
                return NULL


cdef void start_sweeper() noexcept nogil:
    if not load_relaxed(&is_sweeping) and replace_seq(&is_sweeping, False, True):
        if start_thread(sweep_until_empty, NULL) != 0:
            store_seq(&is_sweeping, False)  # the next release tries again


@atexit.register
def leave_driver_alone():
    """The driver's own exit handlers must not find the sweeper inside it."""
    global is_exiting
    if not loader.is_forked:
        with nogil:
            lock(&sweep_lock)
            is_exiting = True
            unlock(&sweep_lock)
