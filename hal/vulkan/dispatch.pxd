from libc.stdint cimport uint64_t

from hal.core.command cimport Command
from hal.core.run cimport Pass
from hal.vulkan.api cimport VkResult
from hal.vulkan.heap cimport Heap
from hal.vulkan.stream cimport Stream


# Refuses a dispatch that breaks a rule of Vulkan. With NULL `slots`, it leaves those for later.
cdef int require_valid_dispatch(Heap* heap, const Command* command, const uint64_t* slots) except -1
cdef VkResult perform_dispatch(Stream* stream, const Pass* current,
                               const Command* command) noexcept nogil
