cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hal.runtime.lock cimport Lock
from hal.vulkan.api cimport VkBuffer, VkDeviceMemory, VkMemoryPropertyFlags, VkResult
from hal.vulkan.gpu cimport Gpu, LogicalDevice
from hal.vulkan.tuning cimport MOST_STOCKED
from hal.vulkan.vector cimport Vector


cdef enum:
    SLOT_ALIGNMENT = 256  # the most that Vulkan may ask of a binding or of a flush
    SIZE_CLASSES = 8 * 54
    # A kind of memory is twice a Vulkan memory type, plus one if the host maps it.
    MEMORY_KINDS = 64
    NO_KIND = -1
    STOCKED_SIZES = MOST_STOCKED // SLOT_ALIGNMENT + 1

cdef struct Chunk


# Where some bytes are: in a chunk, or with a NULL chunk in plain host memory.
cdef struct Place:
    Chunk* chunk
    uint64_t address  # in the sense of command.pxd


# One VkDeviceMemory under one VkBuffer, cut into equal slots.
cdef struct Chunk:
    uint64_t address  # its mapping if it has one, else its identity
    uint64_t identity  # an ON_DEVICE address that no other chunk ever has
    uint64_t device_address
    VkBuffer buffer
    VkDeviceMemory memory
    VkMemoryPropertyFlags flags
    int kind
    int size_class
    int64_t size
    int64_t slot_size
    int64_t slot_count
    # The heap's lock guards the rest, except that a slot's holder owns its link.
    int64_t used
    int64_t idle_since
    int64_t untouched  # slots from here on have never been used
    Place free
    Place* links  # the next block after each slot, in the free list or in its holder's list
    Chunk* previous  # among the chunks of its kind and class that have a free slot
    Chunk* next


cdef struct SizeClass:
    Chunk* open
    int64_t bytes


cdef struct Heap:
    Gpu* gpu
    uint32_t usable_types
    int64_t idle_limit
    Heap* next  # among all heaps; the sweeper's lock guards it
    Lock lock  # guards the rest, and is never held across a call to the driver
    SizeClass* classes  # [MEMORY_KINDS][SIZE_CLASSES]
    Vector chunks  # of Chunk*, by address
    int64_t reserved
    int64_t idle  # bytes in chunks with no slot in use
    int64_t live  # bytes in the slots that are in use
    int64_t peak  # the most that `live` has been
    Place zeroed[STOCKED_SIZES]  # for each size, a list of device-local blocks that nobody holds


@cython.final
@cython.no_gc
cdef class HeapOwner:
    cdef Heap heap
    cdef LogicalDevice logical


# Returns the first kind with all of `flags`, or NO_KIND. It is mapped if they have HOST_VISIBLE.
cdef int find_kind(const Heap* heap, VkMemoryPropertyFlags flags) noexcept nogil
cdef int64_t largest_block(const Heap* heap, int kind) noexcept nogil
cdef int64_t round_to_class(int64_t size) noexcept nogil
# A block starts SLOT_ALIGNMENT-aligned in its chunk, and any place inside it stands for it.
cdef VkResult acquire(Heap* heap, int kind, int64_t size, Place* block) noexcept nogil
cdef void release(Heap* heap, Place block) noexcept nogil
cdef void release_all(Heap* heap, Place* blocks) noexcept nogil  # empties a list made by `hold`
# The stock keeps a list of zeroed blocks of one size until it is next swept or trimmed.
cdef void stock_zeroed(Heap* heap, int64_t size, Place blocks) noexcept nogil
cdef bint take_zeroed(Heap* heap, int64_t size, Place* block) noexcept nogil
cdef void trim(Heap* heap) noexcept nogil
cdef Place locate(Heap* heap, uint64_t address) noexcept nogil


cdef inline Place shifted(Place place, int64_t offset) noexcept nogil:
    return Place(place.chunk, place.address + offset)


cdef inline uint64_t offset_of(Place place) noexcept nogil:
    return place.address - place.chunk.address


cdef inline uint64_t device_address_of(Place place) noexcept nogil:
    return place.chunk.device_address + offset_of(place)


cdef inline Place* link_of(Place block) noexcept nogil:
    return block.chunk.links + offset_of(block) // block.chunk.slot_size


cdef inline void hold(Place* blocks, Place block) noexcept nogil:
    """Add a block to a list, which ends in a NULL chunk."""
    link_of(block)[0] = blocks[0]
    blocks[0] = block
