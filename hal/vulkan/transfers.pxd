# Copies between the device and either itself or plain host memory, which they stage.
from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport Command, Operation
from hal.core.run cimport Pass
from hal.runtime.nest cimport Nest
from hal.vulkan.api cimport VkResult
from hal.vulkan.heap cimport Chunk, Heap, Place
from hal.vulkan.stream cimport Stream


# A nest whose starts are addresses in these chunks, by side.
cdef struct Route:
    Nest nest
    Chunk* chunks[2]


# Repeats a route once for each of `count` pairs on the device. Arrays of two are by side.
cdef struct Repeats:
    uint64_t pairs  # device address
    int64_t count
    bint is_paired[2]  # else repeat k starts at k * strides[side]
    int64_t strides[2]  # of which paired offsets are multiples


cdef Place place_of(Heap* heap, const Operation* operation, int region,
                    const uint64_t* slots) noexcept nogil
# From region 1 to region 0, simplified. False if it has no bytes.
cdef bint read_route(Route* route, Heap* heap, const Operation* operation,
                     const uint64_t* slots) noexcept nogil
# Replaces one side with its items in C order at `place`.
cdef void pack_side(Route* route, int side, Place place) noexcept nogil

# The two sides of these do not overlap, and at least one is on the device.
cdef VkResult transfer_bytes(Stream* stream, Place dst, Place src, int64_t length) noexcept nogil
cdef VkResult transfer_route(Stream* stream, const Route* route) noexcept nogil
# Both sides are on the device. It stays in the current frame. `repeats` may be NULL.
cdef VkResult encode_route(Stream* stream, const Route* route,
                           const Repeats* repeats) noexcept nogil
# Has the bytes in `dst` when it returns.
cdef VkResult fetch(Stream* stream, char* dst, Place src, int64_t length) noexcept nogil
# Moves `place` to scratch if the bytes [low, high) around it are in plain host memory.
cdef VkResult bring(Stream* stream, Place* place, int64_t low, int64_t high) noexcept nogil

cdef VkResult perform_copy(Stream* stream, Place dst, Place src, int64_t length) noexcept nogil
cdef VkResult perform_fill(Stream* stream, Place dst, const Command* command) noexcept nogil
cdef VkResult perform_strided(Stream* stream, const Pass* current,
                              const Command* command) noexcept nogil


cdef inline Place start_of(const Route* route, int side) noexcept nogil:
    return Place(route.chunks[side], <uint64_t>route.nest.starts[side])
