cimport cython

from hal.core.run cimport Run
from hal.runtime.lock cimport Lock
from hal.vulkan.api cimport VkResult
from hal.vulkan.encoder cimport Toolkit
from hal.vulkan.heap cimport HeapOwner, Place
from hal.vulkan.stream cimport Stream


cdef struct Streams:
    Toolkit toolkit
    Lock lock
    Stream* idle


# All that it takes to run commands on a logical device. It refers to nothing above it.
@cython.final
@cython.no_gc
cdef class Engine:
    cdef Streams streams
    cdef HeapOwner heap
    cdef list built_ins

    cdef void release_idle(self) noexcept


cdef void execute(void* streams, Run* run) noexcept nogil
# Zeroes the first `size` bytes of each block in a list made by `hold`, and waits.
cdef VkResult zero_blocks(Streams* streams, Place blocks, Py_ssize_t size) noexcept nogil
