"""Holds a device's built-in pipelines and streams, and lends a stream to each run."""
cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from hal.core cimport backend
from hal.core.run cimport Run
from hal.native.sync cimport load_relaxed
from hal.runtime.lock cimport lock, unlock
from hal.vulkan cimport loader
from hal.vulkan.api cimport *
from hal.vulkan.encoder cimport Toolkit, encode_fill
from hal.vulkan.exiting cimport enter_driver, leave_driver
from hal.vulkan.gpu cimport LogicalDevice
from hal.vulkan.heap cimport NO_KIND, HeapOwner, Place, find_kind, link_of, trim
from hal.vulkan.pipeline cimport Pipeline, PipelineOwner
from hal.vulkan.processor cimport fail_run, process
from hal.vulkan.stream cimport Stream, create_stream, destroy_stream, settle
from hal.vulkan.tuning cimport DRIVER_COPY_SIZE

from hal.vulkan.executable import load_built_ins


@cython.final
@cython.no_gc
cdef class Engine:
    """The means to run commands on a logical device."""

    def __cinit__(self, LogicalDevice logical):
        cdef Toolkit* toolkit = &self.streams.toolkit
        self.heap = HeapOwner(logical)
        toolkit.gpu, toolkit.heap = &logical.gpu, &self.heap.heap
        toolkit.host_pool = backend.host.pool
        toolkit.local_kind = find_kind(toolkit.heap, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
        toolkit.staging_kind = coherent_kind(toolkit, VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
        toolkit.constants_kind = coherent_kind(toolkit, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
        # Within a card's own memory, shaders outrun its copy engines several times over.
        toolkit.driver_size_local = INT64_MAX if logical.gpu.is_discrete else DRIVER_COPY_SIZE
        toolkit.driver_size_mapped = DRIVER_COPY_SIZE
        self.built_ins = load_built_ins(logical, ["move", "strided", "index", "grid"])
        toolkit.move = built_in(self, 0)
        toolkit.strided = built_in(self, 1)
        toolkit.index = built_in(self, 2)
        toolkit.grid = built_in(self, 3)

    def __dealloc__(self):
        if self.heap is not None:
            self.release_idle()

    def set_driver_size(self, int64_t size):
        """Move this many bytes or more with the driver's commands, and fewer with shaders.

        Tests use it to reach both ways on any device.
        """
        self.streams.toolkit.driver_size_local = self.streams.toolkit.driver_size_mapped = size

    cdef void release_idle(self) noexcept:
        cdef Stream* stream
        if loader.is_forked:
            return
        with nogil:
            if enter_driver() == VK_SUCCESS:
                while True:
                    stream = pop_idle(&self.streams)
                    if stream == NULL:
                        break
                    destroy_stream(stream)
                trim(&self.heap.heap)
            leave_driver()


cdef const Pipeline* built_in(Engine engine, int index) except NULL:
    return &(<PipelineOwner?>engine.built_ins[index]).pipeline


cdef int coherent_kind(const Toolkit* toolkit, VkMemoryPropertyFlags wish) noexcept:
    """Vulkan promises coherent memory, though not with the wish."""
    cdef VkMemoryPropertyFlags coherent = (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
                                           | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
    cdef int kind = find_kind(toolkit.heap, coherent | wish)
    return find_kind(toolkit.heap, coherent) if kind == NO_KIND else kind


cdef Stream* pop_idle(Streams* streams) noexcept nogil:
    lock(&streams.lock)
    cdef Stream* stream = streams.idle
    if stream != NULL:
        streams.idle = stream.next
    unlock(&streams.lock)
    return stream


cdef VkResult take_stream(Streams* streams, Stream** stream) noexcept nogil:
    if loader.is_forked or load_relaxed(&streams.toolkit.gpu.is_lost):
        return VK_ERROR_DEVICE_LOST
    stream[0] = pop_idle(streams)
    return stream[0] == NULL and create_stream(&streams.toolkit, stream)


cdef void return_stream(Streams* streams, Stream* stream) noexcept nogil:
    stream.run = NULL
    lock(&streams.lock)
    stream.next = streams.idle
    streams.idle = stream
    unlock(&streams.lock)


cdef void execute(void* streams, Run* run) noexcept nogil:
    cdef Stream* stream = NULL
    cdef VkResult result = enter_driver() or take_stream(<Streams*>streams, &stream)
    if result == VK_SUCCESS:
        stream.run = run
        process(stream)
        return_stream(<Streams*>streams, stream)
    leave_driver()
    cdef int64_t index
    for index in range(min(run.pass_count, run.total) if result else 0):
        if run.passes[index].count:
            fail_run(run, run.passes + index, 0, result)
            return


cdef VkResult zero_blocks(Streams* streams, Place blocks, Py_ssize_t size) noexcept nogil:
    cdef Stream* stream
    cdef VkResult result = take_stream(streams, &stream)
    if result:
        return result
    while blocks.chunk != NULL and not result:
        result = encode_fill(stream.encoder, blocks, size, "\0", 1)
        blocks = link_of(blocks)[0]
    cdef VkResult settled = settle(stream)
    return_stream(streams, stream)
    return result or settled
