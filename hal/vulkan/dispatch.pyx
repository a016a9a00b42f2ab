"""Checks a dispatch against the device's limits, and lowers it."""
from libc.stdint cimport UINT32_MAX, UINT64_MAX, int64_t, uint32_t, uint64_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy, memset

from hal.core.bits cimport WRITE
from hal.core.command cimport IN_SLOT, Command, Operation, Region, regions_of, resolve_region
from hal.core.dispatch cimport (
    Dispatch, constants_of, dispatch_of, geometry_of, needs_of, ranges_meet, scalar_offsets_of,
    sizes_of,
)
from hal.core.executable cimport MOST_BINDINGS, MOST_CONSTANT_BYTES, Kernel
from hal.core.run cimport BAD_INDEX, Pass, Run, fail_command
from hal.native.kernel cimport MESSAGE_SIZE
from hal.runtime.nest cimport open_nest, push_axes
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.vulkan.api cimport *
from hal.vulkan.encoder cimport allocate_sets, bind, enter_stages, launch, reserve_constants
from hal.vulkan.gpu cimport Gpu
from hal.vulkan.heap cimport Heap, Place, device_address_of, offset_of
from hal.vulkan.pipeline cimport MOST_SETS, Descriptor, Pipeline
from hal.vulkan.stream cimport Stream, Verdict, add_check, barrier, make_room, take_scratch
from hal.vulkan.transfers cimport Route, fetch, pack_side, place_of, transfer_route

from hal.core.errors import InvalidArgumentError, OutOfRangeError


cdef struct Bounds:  # as in bounds.py; the first three are Launch in grid.comp
    uint32_t offset[4]
    uint32_t size[4]
    uint32_t groups[4]
    uint32_t binding_sizes[MOST_BINDINGS]  # only as many as the kernel has are stored


cdef enum:
    GROUPS_OFFSET = 32


cdef struct GridArguments:  # as in grid.comp
    uint32_t offset[4]
    uint32_t workgroup[4]
    uint32_t most[4]
    uint64_t grid
    uint64_t launch
    uint64_t verdict


cdef inline const Pipeline* pipeline_of(const Dispatch* dispatch) noexcept nogil:
    return <Pipeline*>dispatch.entry.native


cdef int64_t most_items(const Gpu* gpu, const Dispatch* dispatch, int axis) noexcept nogil:
    """The workgroups must be within the device's limit, and every index must fit 32 bits."""
    cdef int64_t width = dispatch.grid.workgroup[axis]
    cdef int64_t groups = min(<int64_t>gpu.limits.maxComputeWorkGroupCount[axis],
                              <int64_t>UINT32_MAX // width)
    return min(groups * width, <int64_t>UINT32_MAX - dispatch.grid.offset[axis])


cdef int require_aligned(Heap* heap, const Operation* operation, int binding,
                         const uint64_t* slots) except -1:
    """Only a binding that is used in place needs to be."""
    cdef const Dispatch* dispatch = dispatch_of(operation)
    if (needs_of(dispatch)[binding].gather or sizes_of(dispatch)[binding] == 0
            or slots == NULL and regions_of(operation)[binding].address & IN_SLOT):
        return 0
    cdef Place place = place_of(heap, operation, binding, slots)
    cdef int64_t alignment = pipeline_of(dispatch).descriptors[binding].alignment
    if place.chunk != NULL and offset_of(place) % alignment:
        raise InvalidArgumentError(
            f"binding {binding} of {<object>dispatch.kernel!r} starts "
            f"{offset_of(place) % alignment} bytes past a multiple of {alignment}, "
            "the alignment that this device needs")
    return 0


cdef int require_valid_dispatch(Heap* heap, const Command* command,
                                const uint64_t* slots) except -1:
    cdef const Operation* operation = <Operation*>command.detail
    cdef const Dispatch* dispatch = dispatch_of(operation)
    cdef Kernel kernel = <Kernel>dispatch.kernel
    cdef const Descriptor* descriptor
    cdef int64_t size
    cdef int axis, binding
    for axis in range(3):
        if dispatch.grid.workgroup[axis] != kernel.workgroup[axis]:
            raise InvalidArgumentError(
                f"workgroup_size is {dispatch.grid.workgroup[axis]} on axis {axis}, "
                f"but the shader of {kernel!r} fixes it at {kernel.workgroup_size}")
        if dispatch.grid.offset[axis] and not pipeline_of(dispatch).takes_offset:
            raise InvalidArgumentError(f"offset moves only gl_GlobalInvocationID, "
                                       f"which {kernel!r} does not read")
        size = most_items(heap.gpu, dispatch, axis)
        if size < 0 or dispatch.items and dispatch.grid.size[axis] > size:
            raise OutOfRangeError(
                f"axis {axis} of the grid has {dispatch.grid.size[axis]} items at offset "
                f"{dispatch.grid.offset[axis]}; the limit there for {kernel!r} is {max(size, 0)}")
    for binding in range(dispatch.binding_count):
        descriptor = pipeline_of(dispatch).descriptors + binding
        size = sizes_of(dispatch)[binding]
        if size > descriptor.most_size:
            raise OutOfRangeError(f"binding {binding} of {kernel!r} has {size} bytes; "
                                  f"this device's limit is {descriptor.most_size}")
        if size < descriptor.least_size:
            raise InvalidArgumentError(f"binding {binding} of {kernel!r} has {size} bytes, "
                                       f"but the shader declares {descriptor.least_size}")
        require_aligned(heap, operation, binding, slots)
    return 0


cdef void report_grid(Run* run, const Pass* current, const Command* command,
                      Verdict verdict) noexcept nogil:
    cdef char[MESSAGE_SIZE] message
    snprintf(message, MESSAGE_SIZE, "axis %u of the grid has %llu items; the limit there is %u",
             verdict.position, <unsigned long long>verdict.value, verdict.detail)
    fail_command(run, current, command, BAD_INDEX, message)


cdef bint needs_temporary(const Operation* operation, int binding, Place place,
                          const uint64_t* slots) noexcept nogil:
    cdef const Dispatch* dispatch = dispatch_of(operation)
    cdef const Region* regions = regions_of(operation)
    cdef int other
    if place.chunk == NULL or needs_of(dispatch)[binding].gather:
        return True
    for other in range(dispatch.binding_count):
        if (regions[other].access & WRITE and not regions[binding].access & WRITE
                and ranges_meet(regions + binding, place.address, regions + other,
                                resolve_region(operation, other, slots))):
            return True
    return False


cdef VkResult move_temporary(Stream* stream, const Operation* operation, int binding, Place operand,
                             Place temporary, int temporary_side) noexcept nogil:
    cdef const int64_t* geometry = geometry_of(dispatch_of(operation))
    cdef const int64_t* form = geometry + geometry[binding]
    cdef Route route
    open_nest(&route.nest, <char*>operand.address, <char*>operand.address,
              regions_of(operation)[binding].itemsize)
    push_axes(&route.nest, form[0], form + 1, form + 1 + form[0], form + 1 + form[0])
    route.chunks[DST_SIDE] = route.chunks[SRC_SIDE] = operand.chunk
    pack_side(&route, temporary_side, temporary)
    return transfer_route(stream, &route)


cdef inline int64_t bounds_size(const Dispatch* dispatch) noexcept nogil:
    return (sizeof(Bounds) - 4 * (MOST_BINDINGS - dispatch.binding_count) + 15) & -16


cdef VkResult write_bounds(Stream* stream, const Dispatch* dispatch, const uint32_t* size,
                           Place* place) noexcept nogil:
    cdef int64_t alignment = max(stream.toolkit.gpu.limits.minUniformBufferOffsetAlignment, 16)
    cdef Bounds bounds
    cdef int index
    cdef VkResult result = (make_room(stream) or reserve_constants(
        stream.encoder, bounds_size(dispatch), alignment, place))
    if result:
        return result
    memset(&bounds, 0, bounds_size(dispatch))
    for index in range(3):
        bounds.offset[index], bounds.size[index] = dispatch.grid.offset[index], size[index]
    for index in range(dispatch.binding_count):
        bounds.binding_sizes[index] = sizes_of(dispatch)[index]
    memcpy(<void*>place.address, &bounds, bounds_size(dispatch))
    return VK_SUCCESS


cdef VkDescriptorBufferInfo range_of(const Gpu* gpu, const Dispatch* dispatch, int binding,
                                     Place place) noexcept nogil:
    """A driver may round a range up to whole scalars, so this rounds it down first."""
    cdef int64_t granule = pipeline_of(dispatch).descriptors[binding].granule
    cdef int64_t size = sizes_of(dispatch)[binding] & -granule
    if size == 0 and gpu.is_robust:
        return VkDescriptorBufferInfo(0, 0, UINT64_MAX)  # the null descriptor
    # Vulkan has no empty range. The checks of robustness.py keep the shader from this one byte.
    return VkDescriptorBufferInfo(place.chunk.buffer, offset_of(place), max(size, 1))


cdef VkResult bind_buffers(Stream* stream, const Dispatch* dispatch, const Place* places,
                           Place bounds, const char* constants) noexcept nogil:
    cdef const Gpu* gpu = stream.toolkit.gpu
    cdef const Pipeline* pipeline = pipeline_of(dispatch)
    cdef VkDescriptorSet[MOST_SETS] sets
    cdef VkResult result = (allocate_sets(stream.encoder, pipeline, sets)
                            or bind(stream.encoder, pipeline, constants))
    if result:
        return result
    cdef VkDescriptorBufferInfo[MOST_BINDINGS + 1] ranges
    cdef VkWriteDescriptorSet[MOST_BINDINGS + 1] writes
    cdef int index, count = dispatch.binding_count
    for index in range(count + 1):
        if index == count:
            ranges[index] = VkDescriptorBufferInfo(bounds.chunk.buffer, offset_of(bounds),
                                                   bounds_size(dispatch))
        else:
            ranges[index] = range_of(gpu, dispatch, index, places[index])
        writes[index] = blank_VkWriteDescriptorSet()
        writes[index].dstSet = sets[pipeline.descriptors[index].set]
        writes[index].dstBinding = pipeline.descriptors[index].binding
        writes[index].descriptorType = pipeline.descriptors[index].type
        writes[index].descriptorCount, writes[index].pBufferInfo = 1, &ranges[index]
    gpu.vk.vkUpdateDescriptorSets(gpu.handle, count + 1, writes, 0, NULL)
    gpu.vk.vkCmdBindDescriptorSets(stream.encoder.commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                                   pipeline.layout, 0, pipeline.set_count, sets, 0, NULL)
    return VK_SUCCESS


cdef VkResult dispatch_directly(Stream* stream, const Dispatch* dispatch, const uint32_t* size,
                                const Place* places, const char* constants) noexcept nogil:
    cdef const Gpu* gpu = stream.toolkit.gpu
    cdef Place bounds
    cdef uint32_t[3] groups
    cdef int axis
    for axis in range(3):
        groups[axis] = (size[axis] - 1) // dispatch.grid.workgroup[axis] + 1
    cdef VkResult result = (write_bounds(stream, dispatch, size, &bounds)
                            or bind_buffers(stream, dispatch, places, bounds, constants))
    if result == VK_SUCCESS:
        gpu.vk.vkCmdDispatch(stream.encoder.commands, groups[0], groups[1], groups[2])
    return result


cdef VkResult dispatch_indirectly(Stream* stream, const Pass* current, const Command* command,
                                  Place grid, const Place* places,
                                  const char* constants) noexcept nogil:
    cdef const Dispatch* dispatch = dispatch_of(<Operation*>command.detail)
    cdef const Gpu* gpu = stream.toolkit.gpu
    cdef GridArguments arguments
    cdef Place bounds
    cdef int axis
    memset(&arguments, 0, sizeof(arguments))
    cdef uint32_t[3] unknown = [0, 0, 0]
    cdef VkResult result = (write_bounds(stream, dispatch, unknown, &bounds)
                            or add_check(stream, current, command, report_grid, &arguments.verdict))
    if result:
        return result
    for axis in range(3):
        arguments.offset[axis] = dispatch.grid.offset[axis]
        arguments.workgroup[axis] = dispatch.grid.workgroup[axis]
        arguments.most[axis] = most_items(gpu, dispatch, axis)
    arguments.grid, arguments.launch = device_address_of(grid), device_address_of(bounds)
    result = (launch(stream.encoder, stream.toolkit.grid, &arguments, 1) or barrier(stream)
              or enter_stages(stream.encoder, VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
                              | VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
              or bind_buffers(stream, dispatch, places, bounds, constants))
    if result == VK_SUCCESS:
        gpu.vk.vkCmdDispatchIndirect(stream.encoder.commands, bounds.chunk.buffer,
                                     offset_of(bounds) + GROUPS_OFFSET)
    return result


cdef VkResult read_constants(Stream* stream, const Operation* operation, const uint64_t* slots,
                             char* constants) noexcept nogil:
    cdef const Dispatch* dispatch = dispatch_of(operation)
    cdef VkResult result = VK_SUCCESS
    cdef int scalar, region
    memset(constants, 0, pipeline_of(dispatch).push_size)
    memcpy(constants, constants_of(dispatch), dispatch.constants_size)
    for scalar in range(dispatch.scalar_count):
        region = dispatch.binding_count + scalar
        result = result or fetch(stream, constants + scalar_offsets_of(dispatch)[scalar],
                                 place_of(stream.toolkit.heap, operation, region, slots),
                                 regions_of(operation)[region].itemsize)
    return result


cdef bint has_work(Stream* stream, const Pass* current, const Command* command,
                   const uint32_t* size) noexcept nogil:
    """False for a grid known to the host that is empty, or that fails the command."""
    cdef int64_t most
    cdef int axis
    if size[0] == 0 or size[1] == 0 or size[2] == 0:
        return False
    for axis in range(3):
        most = most_items(stream.toolkit.gpu, dispatch_of(<Operation*>command.detail), axis)
        if size[axis] > most:
            report_grid(stream.run, current, command, Verdict(size[axis], axis, most))
            return False
    return True


cdef VkResult perform_dispatch(Stream* stream, const Pass* current,
                               const Command* command) noexcept nogil:
    cdef const Operation* operation = <Operation*>command.detail
    cdef const Dispatch* dispatch = dispatch_of(operation)
    cdef Heap* heap = stream.toolkit.heap
    cdef uint32_t[3] size
    cdef Place grid = Place(NULL, 0)
    cdef VkResult result = VK_SUCCESS
    cdef int index
    for index in range(3):
        size[index] = dispatch.grid.size[index] if dispatch.items else 0
    if dispatch.indirect:
        grid = place_of(heap, operation, operation.region_count - 1, current.slots)
        result = grid.chunk == NULL and fetch(stream, <char*>size, grid, sizeof(size))
    if result or grid.chunk == NULL and not has_work(stream, current, command, size):
        return result

    cdef char[MOST_CONSTANT_BYTES] constants
    cdef Place[MOST_BINDINGS] operands, places
    cdef uint64_t moved = 0
    result = read_constants(stream, operation, current.slots, constants)
    for index in range(dispatch.binding_count):
        places[index] = operands[index] = place_of(heap, operation, index, current.slots)
        if sizes_of(dispatch)[index] == 0:
            result = result or not heap.gpu.is_robust and take_scratch(stream, 1, &places[index])
        elif needs_temporary(operation, index, operands[index], current.slots):
            moved |= <uint64_t>1 << index
            # An output too: the items that the kernel does not write keep their values.
            result = (result or take_scratch(stream, sizes_of(dispatch)[index], &places[index])
                      or move_temporary(stream, operation, index, operands[index], places[index],
                                        DST_SIDE))
    result = result or moved != 0 and barrier(stream)
    if grid.chunk == NULL:
        result = result or dispatch_directly(stream, dispatch, size, places, constants)
    else:
        result = result or dispatch_indirectly(stream, current, command, grid, places, constants)
    for index in range(dispatch.binding_count):
        if moved >> index & 1 and regions_of(operation)[index].access & WRITE:
            result = (result or barrier(stream)
                      or move_temporary(stream, operation, index, operands[index], places[index],
                                        SRC_SIDE))
    return result
