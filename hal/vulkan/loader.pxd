cimport cython
from libc.stdint cimport uint32_t

from hal.vulkan.api cimport (
    InstanceFunctions, VkPhysicalDevice, VkPhysicalDeviceProperties, VkResult,
)


cdef enum:
    VULKAN_1_2 = 1 << 22 | 2 << 12

cdef InstanceFunctions instance  # filled before there is any Adapter
cdef void* find_device_function  # vkGetDeviceProcAddr
# This process was forked from one that had loaded the driver. The driver's threads and locks did
# not come along, so nothing may call it, not even to free something.
cdef bint is_forked


# A physical device that hal can use.
@cython.final
cdef class Adapter:
    cdef VkPhysicalDevice handle
    cdef VkPhysicalDeviceProperties properties
    cdef uint32_t queue_family
    cdef frozenset extensions
    cdef readonly str description


cdef int refuse_result(VkResult result, const char* what) except -1
cdef int require_unforked() except -1


cdef inline int check(VkResult result, const char* what) except -1:
    return refuse_result(result, what) if result < 0 else 0
