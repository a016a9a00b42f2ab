# Functions that return a VkResult stop at the first that is not VK_SUCCESS, which is 0.
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hal.runtime.pool cimport Pool
from hal.vulkan.api cimport (
    VkCommandBuffer, VkCommandPool, VkDescriptorSet, VkPipelineStageFlags, VkResult,
)
from hal.vulkan.gpu cimport Gpu
from hal.vulkan.heap cimport Heap, Place
from hal.vulkan.pipeline cimport Pipeline
from hal.vulkan.vector cimport Vector


cdef enum:
    GROUP_SIZE = 128  # of the built-in shaders
    MOST_GROUPS = 65535  # on one axis, on every device


# What all encoders of a device share. It does not change while they work.
cdef struct Toolkit:
    Gpu* gpu
    Heap* heap
    Pool* host_pool
    int local_kind
    int staging_kind  # mapped, coherent and if possible cached
    int constants_kind  # mapped, coherent and if possible on the device
    # From these sizes on, the driver's own commands move bytes instead of move.comp.
    int64_t driver_size_local
    int64_t driver_size_mapped
    const Pipeline* move
    const Pipeline* strided
    const Pipeline* index
    const Pipeline* grid


cdef struct Arena:
    Place block
    int64_t used
    int64_t size


cdef struct Row:  # as in move.comp
    uint64_t dst
    uint64_t src
    uint32_t size
    uint32_t period


# Records command buffers and owns all that they use. One thread has it at a time.
# All zeros, with a toolkit, is an empty one.
cdef struct Encoder:
    const Toolkit* toolkit
    bint is_reusable
    VkCommandPool pool
    Vector buffers  # of VkCommandBuffer
    int64_t buffers_used
    VkCommandBuffer commands  # being recorded, or NULL
    const Pipeline* bound
    VkPipelineStageFlags stages_used
    VkPipelineStageFlags stages_behind  # these have yet to wait for the last barrier asked for
    Vector rows  # of Row: small moves that will share a dispatch
    Vector descriptor_pools
    int64_t descriptor_pools_used
    int64_t sets_left
    int64_t descriptors_left
    Arena constants
    Arena staging
    Place blocks


# These two need the device to have finished with what was recorded.
cdef void reset_encoder(Encoder* encoder) noexcept nogil
cdef void destroy_encoder(Encoder* encoder) noexcept nogil
# Ends the command buffer in progress with a full barrier. Gives NULL if there was none.
cdef VkResult end_commands(Encoder* encoder, VkCommandBuffer* commands) noexcept nogil
cdef VkResult encode_barrier(Encoder* encoder) noexcept nogil
# Call it before recording a command of these stages into `encoder.commands`.
cdef VkResult enter_stages(Encoder* encoder, VkPipelineStageFlags stages) noexcept nogil

# Mapped memory that lasts until the reset. The host should only write constants.
cdef VkResult reserve_constants(Encoder* encoder, int64_t size, int64_t alignment,
                                Place* place) noexcept nogil
cdef VkResult reserve_staging(Encoder* encoder, int64_t size, Place* place) noexcept nogil
cdef VkResult embed(Encoder* encoder, const void* data, int64_t size, Place* place) noexcept nogil

cdef VkResult allocate_sets(Encoder* encoder, const Pipeline* pipeline,
                            VkDescriptorSet* sets) noexcept nogil
# Enters the compute stage, with the pipeline and its push constants.
cdef VkResult bind(Encoder* encoder, const Pipeline* pipeline, const void* pushed) noexcept nogil
# Runs a built-in shader with a thread for each item, or as many as can be had.
cdef VkResult launch(Encoder* encoder, const Pipeline* pipeline, const void* pushed,
                     int64_t items) noexcept nogil

# Between places in chunks, which do not overlap.
cdef VkResult encode_copy(Encoder* encoder, Place dst, Place src, int64_t length) noexcept nogil
cdef VkResult encode_fill(Encoder* encoder, Place dst, int64_t length, const char* pattern,
                          int64_t period) noexcept nogil
