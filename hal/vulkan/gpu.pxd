cimport cython
from libc.stdint cimport int64_t, uint32_t

from hal.native.sync cimport Atomic
from hal.runtime.lock cimport Lock
from hal.vulkan.api cimport (
    DeviceFunctions, VkDevice, VkPhysicalDeviceLimits, VkPhysicalDeviceMemoryProperties, VkQueue,
)


cdef struct Gpu:
    VkDevice handle
    DeviceFunctions vk
    # All work goes to this one queue, and every command buffer ends with a full barrier. So no two
    # command buffers ever overlap, and runs of one recording can share its scratch memory.
    VkQueue queue
    uint32_t queue_family
    Lock queue_lock
    Atomic is_lost  # relaxed; never cleared
    bint is_discrete
    bint is_cpu
    bint is_robust  # it has robustBufferAccess2 and nullDescriptor
    int64_t largest_allocation
    VkPhysicalDeviceLimits limits
    VkPhysicalDeviceMemoryProperties memory


# Owns a VkDevice. Whatever is made from that holds this object, so it is destroyed last.
@cython.final
@cython.no_gc
cdef class LogicalDevice:
    cdef Gpu gpu
    cdef readonly str description
    cdef readonly str driver
    cdef readonly bytes cache_key  # differs wherever a pipeline cache would be stale
    cdef readonly frozenset capabilities  # of SPIR-V, by number
    cdef readonly frozenset extensions  # of SPIR-V
    cdef readonly bint scalar_layout
