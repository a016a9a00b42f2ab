"""Creates a VkDevice with every feature that compute shaders can use."""
cimport cython
from libc.stdint cimport INT64_MAX, UINT32_MAX, uint32_t, uint64_t

from hal.vulkan cimport loader
from hal.vulkan.api cimport *
from hal.vulkan.exiting cimport enter_driver, leave_driver, precede_exit_handlers
from hal.vulkan.loader cimport Adapter, check, require_unforked

# The SPIR-V extensions that Vulkan 1.2 takes and that mean something to a compute shader.
CORE_EXTENSIONS = frozenset([
    "SPV_KHR_16bit_storage", "SPV_KHR_8bit_storage", "SPV_KHR_float_controls",
    "SPV_KHR_storage_buffer_storage_class", "SPV_KHR_variable_pointers",
    "SPV_KHR_vulkan_memory_model",
])

cdef enum:
    FIRST_SUBGROUP_CAPABILITY = 61  # the eight of them follow the bits of VkSubgroupFeatureFlags


cdef struct Link:
    VkStructureType sType
    void* pNext


cdef struct Features:
    VkPhysicalDeviceFeatures2 first
    VkPhysicalDeviceVulkan11Features v11
    VkPhysicalDeviceVulkan12Features v12
    VkPhysicalDeviceRobustness2FeaturesKHR robustness
    VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics


cdef void chain(void* head, void* added) noexcept:
    (<Link*>added).pNext = (<Link*>head).pNext
    (<Link*>head).pNext = added


@cython.final
@cython.no_gc
cdef class LogicalDevice:
    """A VkDevice and what is known about it."""

    def __cinit__(self, Adapter adapter):
        require_unforked()
        if adapter.handle == NULL:
            raise TypeError("an Adapter comes from find_adapters")
        cdef Features features
        cdef list extensions = choose_features(adapter, &features)
        cdef VkPhysicalDeviceVulkan12Properties v12 = blank_VkPhysicalDeviceVulkan12Properties()
        cdef uint32_t subgroup_operations = read_properties(self, adapter, &v12)
        self.capabilities = list_capabilities(&features, &v12, subgroup_operations)
        self.extensions = CORE_EXTENSIONS
        if b"VK_EXT_shader_atomic_float" in extensions:
            self.extensions |= {"SPV_EXT_shader_atomic_float_add"}
        if b"VK_KHR_shader_non_semantic_info" in extensions:
            self.extensions |= {"SPV_KHR_non_semantic_info"}
        self.scalar_layout = features.v12.scalarBlockLayout
        self.gpu.is_robust = (features.robustness.robustBufferAccess2
                              and features.robustness.nullDescriptor)
        create(&self.gpu, adapter, &features, extensions)

    def __dealloc__(self):
        if self.gpu.handle != NULL and not loader.is_forked:
            self.gpu.vk.vkDestroyDevice(self.gpu.handle, NULL)

    @property
    def is_robust(self):
        """Whether the driver keeps each access within its range, and can bind no range at all."""
        return self.gpu.is_robust

    @property
    def limits(self):
        """VkPhysicalDeviceLimits, as a dict."""
        return self.gpu.limits


cdef list choose_features(Adapter adapter, Features* features):
    """Fill in what to enable, and return the extensions that go with it."""
    features.first = blank_VkPhysicalDeviceFeatures2()
    features.v11 = blank_VkPhysicalDeviceVulkan11Features()
    features.v12 = blank_VkPhysicalDeviceVulkan12Features()
    features.robustness = blank_VkPhysicalDeviceRobustness2FeaturesKHR()
    features.atomics = blank_VkPhysicalDeviceShaderAtomicFloatFeaturesEXT()
    chain(&features.first, &features.v11)
    chain(&features.first, &features.v12)
    wanted = {b"VK_EXT_robustness2", b"VK_EXT_shader_atomic_float",
              b"VK_KHR_shader_non_semantic_info"} & adapter.extensions
    # Buffers share a VkBuffer. Without this extension, hal must check every access itself.
    if b"VK_EXT_robustness2" in wanted:
        chain(&features.first, &features.robustness)
    if b"VK_EXT_shader_atomic_float" in wanted:
        chain(&features.first, &features.atomics)
    loader.instance.vkGetPhysicalDeviceFeatures2(adapter.handle, &features.first)
    # These cost something even when they are not used.
    features.v11.protectedMemory = False
    features.v12.bufferDeviceAddressCaptureReplay = False
    features.v12.bufferDeviceAddressMultiDevice = False
    features.robustness.robustImageAccess2 = False
    return sorted(wanted)


cdef uint32_t read_properties(LogicalDevice device, Adapter adapter,
                              VkPhysicalDeviceVulkan12Properties* v12) except? 0:
    """Return the subgroup operations that are supported."""
    cdef VkPhysicalDeviceProperties2 first = blank_VkPhysicalDeviceProperties2()
    cdef VkPhysicalDeviceVulkan11Properties v11 = blank_VkPhysicalDeviceVulkan11Properties()
    cdef VkPhysicalDeviceMaintenance4Properties sizes = (
        blank_VkPhysicalDeviceMaintenance4Properties())
    cdef const VkPhysicalDeviceProperties* basic = &first.properties
    chain(&first, &v11)
    chain(&first, v12)
    sizes.maxBufferSize = UINT32_MAX
    if b"VK_KHR_maintenance4" in adapter.extensions:
        chain(&first, &sizes)
    loader.instance.vkGetPhysicalDeviceProperties2(adapter.handle, &first)
    loader.instance.vkGetPhysicalDeviceMemoryProperties(adapter.handle, &device.gpu.memory)
    device.gpu.limits = basic.limits
    device.gpu.is_discrete = basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
    device.gpu.is_cpu = basic.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU
    device.gpu.largest_allocation = min(v11.maxMemoryAllocationSize, sizes.maxBufferSize,
                                        <uint64_t>INT64_MAX)
    device.description = adapter.description
    device.driver = b" ".join([<char*>v12.driverName, <char*>v12.driverInfo]).decode(
        errors="replace")
    device.cache_key = repr([basic.vendorID, basic.deviceID, basic.driverVersion,
                             (<char*>basic.pipelineCacheUUID)[:16]]).encode()
    return v11.subgroupSupportedOperations


cdef frozenset list_capabilities(const Features* features,
                                 const VkPhysicalDeviceVulkan12Properties* v12,
                                 uint32_t subgroup_operations):
    cdef const VkPhysicalDeviceFeatures* basic = &features.first.features
    cdef const VkPhysicalDeviceShaderAtomicFloatFeaturesEXT* atomics = &features.atomics
    cdef int bit
    supported = {
        0: True,  # Matrix
        1: True,  # Shader
        9: features.v12.shaderFloat16,
        10: basic.shaderFloat64,
        11: basic.shaderInt64,
        12: features.v12.shaderBufferInt64Atomics,
        22: basic.shaderInt16,
        39: features.v12.shaderInt8,
        4433: features.v11.storageBuffer16BitAccess,
        4434: features.v11.uniformAndStorageBuffer16BitAccess,
        4435: features.v11.storagePushConstant16,
        4441: features.v11.variablePointersStorageBuffer,
        4442: features.v11.variablePointers,
        4448: features.v12.storageBuffer8BitAccess,
        4449: features.v12.uniformAndStorageBuffer8BitAccess,
        4450: features.v12.storagePushConstant8,
        4464: v12.shaderDenormPreserveFloat32,
        4465: v12.shaderDenormFlushToZeroFloat32,
        4466: v12.shaderSignedZeroInfNanPreserveFloat32,
        4467: v12.shaderRoundingModeRTEFloat32,
        4468: v12.shaderRoundingModeRTZFloat32,
        5345: features.v12.vulkanMemoryModel,
        5346: features.v12.vulkanMemoryModelDeviceScope,
        6033: atomics.shaderBufferFloat32AtomicAdd,
        6034: atomics.shaderBufferFloat64AtomicAdd,
    }
    for bit in range(8):
        supported[FIRST_SUBGROUP_CAPABILITY + bit] = subgroup_operations >> bit & 1
    return frozenset([number for number, is_there in supported.items() if is_there])


cdef int create(Gpu* gpu, Adapter adapter, const Features* features, list extensions) except -1:
    cdef float priority = 1
    cdef VkDeviceQueueCreateInfo queue = blank_VkDeviceQueueCreateInfo()
    queue.queueFamilyIndex = gpu.queue_family = adapter.queue_family
    queue.queueCount = 1
    queue.pQueuePriorities = &priority
    cdef const char* names[3]
    for index, name in enumerate(extensions):
        names[index] = <bytes>name
    cdef VkDeviceCreateInfo info = blank_VkDeviceCreateInfo()
    info.pNext = &features.first
    info.queueCreateInfoCount, info.pQueueCreateInfos = 1, &queue
    info.enabledExtensionCount, info.ppEnabledExtensionNames = len(extensions), names
    cdef VkDevice handle = NULL
    cdef VkResult result
    with nogil:
        result = (enter_driver()
                  or loader.instance.vkCreateDevice(adapter.handle, &info, NULL, &handle))
        if result == VK_SUCCESS:
            precede_exit_handlers()
        leave_driver()
    check(result, "open the device")
    gpu.handle = handle
    find_device_functions(&gpu.vk, <Finder>loader.find_device_function, handle)
    gpu.vk.vkGetDeviceQueue(handle, gpu.queue_family, 0, &gpu.queue)
    return 0
