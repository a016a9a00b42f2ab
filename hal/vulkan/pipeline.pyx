"""Compute pipelines, and the driver's cache of them. Their code has been checked by now."""
cimport cython
from libc.stdint cimport uint32_t, uintptr_t

from hal.core.executable cimport MOST_BINDINGS
from hal.vulkan cimport loader
from hal.vulkan.api cimport *
from hal.vulkan.exiting cimport enter_driver, leave_driver
from hal.vulkan.gpu cimport Gpu, LogicalDevice
from hal.vulkan.loader cimport check, require_unforked

import struct

from hal.core.errors import OutOfRangeError


@cython.final
@cython.no_gc
cdef class PipelineCache:
    """A VkPipelineCache. `data` is empty, or just what `read` once gave on such a device."""

    cdef VkPipelineCache handle
    cdef LogicalDevice logical

    def __cinit__(self, LogicalDevice logical, bytes data):
        require_unforked()
        cdef VkPipelineCacheCreateInfo info = blank_VkPipelineCacheCreateInfo()
        cdef VkPipelineCache handle
        info.initialDataSize, info.pInitialData = len(data), <char*>data
        check(logical.gpu.vk.vkCreatePipelineCache(logical.gpu.handle, &info, NULL, &handle),
              "create a pipeline cache")
        self.logical, self.handle = logical, handle

    def __dealloc__(self):
        if self.handle and not loader.is_forked:
            self.logical.gpu.vk.vkDestroyPipelineCache(self.logical.gpu.handle, self.handle, NULL)

    def read(self):
        """Return the cache's data."""
        cdef Gpu* gpu = &self.logical.gpu
        cdef size_t size = 0
        check(gpu.vk.vkGetPipelineCacheData(gpu.handle, self.handle, &size, NULL), "read a cache")
        cdef bytearray data = bytearray(size)
        check(gpu.vk.vkGetPipelineCacheData(gpu.handle, self.handle, &size, <char*>data),
              "read a cache")
        return bytes(data[:size])


@cython.final
@cython.no_gc
cdef class PipelineOwner:
    """One entry point's pipeline and layouts.

    `descriptors` are (set, binding, is_uniform, least_size, granule). `specialization` is bytes by
    SpecId.
    """

    def __cinit__(self, PipelineCache cache, bytes code, str name, *, int push_size,
                  descriptors=(), specialization=None, bint optimize=True,
                  bint takes_offset=False):
        require_unforked()
        self.logical = cache.logical
        cdef Gpu* gpu = &self.logical.gpu
        self.pipeline.push_size = push_size
        self.pipeline.takes_offset = takes_offset
        describe(gpu, &self.pipeline, descriptors)
        create_layouts(gpu, &self.pipeline)

        cdef VkComputePipelineCreateInfo info = blank_VkComputePipelineCreateInfo()
        info.flags = 0 if optimize else VK_PIPELINE_CREATE_DISABLE_OPTIMIZATION_BIT
        info.layout = self.pipeline.layout
        info.stage = blank_VkPipelineShaderStageCreateInfo()
        info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT
        cdef bytes entry = name.encode()
        info.stage.pName = entry
        cdef bytes entries = b"", values = b""
        for number, value in (specialization or {}).items():
            entries += struct.pack("IIN", number, len(values), len(value))
            values += value
        cdef VkSpecializationInfo constants = VkSpecializationInfo(
            len(entries) // sizeof(VkSpecializationMapEntry),
            <const VkSpecializationMapEntry*><char*>entries, len(values), <char*>values)
        if entries:
            info.stage.pSpecializationInfo = &constants
        cdef VkShaderModuleCreateInfo source = blank_VkShaderModuleCreateInfo()
        source.codeSize, source.pCode = len(code), <const uint32_t*><char*>code
        cdef VkResult result
        with nogil:
            result = enter_driver() or build(gpu, cache.handle, &source, &info,
                                             &self.pipeline.handle)
            leave_driver()
        check(result, "compile a pipeline")

    def __dealloc__(self):
        if self.logical is None or loader.is_forked:
            return
        cdef Gpu* gpu = &self.logical.gpu
        cdef uint32_t index
        gpu.vk.vkDestroyPipeline(gpu.handle, self.pipeline.handle, NULL)
        gpu.vk.vkDestroyPipelineLayout(gpu.handle, self.pipeline.layout, NULL)
        for index in range(self.pipeline.set_count):
            gpu.vk.vkDestroyDescriptorSetLayout(gpu.handle, self.pipeline.set_layouts[index], NULL)

    @property
    def address(self):
        """Of the Pipeline struct, for a Kernel's `native`."""
        return <uintptr_t>&self.pipeline


cdef int describe(const Gpu* gpu, Pipeline* pipeline, descriptors) except -1:
    cdef Descriptor* descriptor
    if len(descriptors) > MOST_BINDINGS + 1:
        raise OutOfRangeError(
            f"the kernel has {len(descriptors) - 1} bindings; the limit is {MOST_BINDINGS}")
    for number, binding, is_uniform, least_size, granule in descriptors:
        if number >= MOST_SETS:
            raise OutOfRangeError(f"the kernel uses set {number}; the limit is {MOST_SETS - 1}")
        descriptor = pipeline.descriptors + pipeline.descriptor_count
        pipeline.descriptor_count += 1
        descriptor.set, descriptor.binding, descriptor.least_size = number, binding, least_size
        descriptor.granule = granule
        if is_uniform:
            descriptor.type = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
            descriptor.alignment = gpu.limits.minUniformBufferOffsetAlignment
            descriptor.most_size = gpu.limits.maxUniformBufferRange
        else:
            descriptor.type = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
            descriptor.alignment = gpu.limits.minStorageBufferOffsetAlignment
            descriptor.most_size = gpu.limits.maxStorageBufferRange
    return 0


cdef int create_layouts(const Gpu* gpu, Pipeline* pipeline) except -1:
    cdef VkDescriptorSetLayoutBinding[MOST_BINDINGS + 1] bindings
    cdef VkDescriptorSetLayoutCreateInfo members = blank_VkDescriptorSetLayoutCreateInfo()
    cdef const Descriptor* descriptor
    cdef uint32_t index, placed = 0
    members.pBindings = bindings
    while placed < pipeline.descriptor_count:
        members.bindingCount = 0
        for index in range(pipeline.descriptor_count):
            descriptor = pipeline.descriptors + index
            if descriptor.set == pipeline.set_count:
                bindings[members.bindingCount] = VkDescriptorSetLayoutBinding(
                    descriptor.binding, descriptor.type, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL)
                members.bindingCount += 1
        check(gpu.vk.vkCreateDescriptorSetLayout(gpu.handle, &members, NULL,
                                                 pipeline.set_layouts + pipeline.set_count),
              "create a layout")
        pipeline.set_count += 1
        placed += members.bindingCount

    cdef VkPushConstantRange pushed = VkPushConstantRange(VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                                          pipeline.push_size)
    cdef VkPipelineLayoutCreateInfo info = blank_VkPipelineLayoutCreateInfo()
    cdef VkPipelineLayout layout
    info.setLayoutCount, info.pSetLayouts = pipeline.set_count, pipeline.set_layouts
    info.pushConstantRangeCount, info.pPushConstantRanges = pipeline.push_size != 0, &pushed
    check(gpu.vk.vkCreatePipelineLayout(gpu.handle, &info, NULL, &layout), "create a layout")
    pipeline.layout = layout
    return 0


cdef VkResult build(const Gpu* gpu, VkPipelineCache cache, const VkShaderModuleCreateInfo* source,
                    VkComputePipelineCreateInfo* info, VkPipeline* pipeline) noexcept nogil:
    cdef VkResult result = gpu.vk.vkCreateShaderModule(gpu.handle, source, NULL, &info.stage.module)
    if result == VK_SUCCESS:
        result = gpu.vk.vkCreateComputePipelines(gpu.handle, cache, 1, info, NULL, pipeline)
        gpu.vk.vkDestroyShaderModule(gpu.handle, info.stage.module, NULL)
    return result
