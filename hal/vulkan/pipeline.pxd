cimport cython
from libc.stdint cimport int64_t, uint32_t

from hal.core.executable cimport MOST_BINDINGS
from hal.vulkan.api cimport VkDescriptorSetLayout, VkDescriptorType, VkPipeline, VkPipelineLayout
from hal.vulkan.gpu cimport LogicalDevice


cdef enum:
    MOST_SETS = 32


cdef struct Descriptor:
    uint32_t set
    uint32_t binding
    VkDescriptorType type
    int64_t alignment
    int64_t least_size
    int64_t most_size
    int64_t granule  # the bytes in the block's narrowest scalar


cdef struct Pipeline:
    VkPipeline handle
    VkPipelineLayout layout
    uint32_t push_size
    uint32_t set_count
    uint32_t descriptor_count
    bint takes_offset
    VkDescriptorSetLayout set_layouts[MOST_SETS]
    Descriptor descriptors[MOST_BINDINGS + 1]  # the kernel's bindings, then its bounds


@cython.final
@cython.no_gc
cdef class PipelineOwner:
    cdef Pipeline pipeline
    cdef LogicalDevice logical
