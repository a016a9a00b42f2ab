from hal.core.command cimport Command
from hal.core.run cimport Pass
from hal.vulkan.api cimport VkResult
from hal.vulkan.stream cimport Stream


cdef VkResult perform_blocks(Stream* stream, const Pass* current,
                             const Command* command) noexcept nogil
