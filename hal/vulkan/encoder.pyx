"""Records Vulkan commands: barriers, descriptor sets, and copies and fills of plain ranges."""
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from hal.vulkan.api cimport *
from hal.vulkan.gpu cimport Gpu
from hal.vulkan.heap cimport (
    Place, acquire, device_address_of, hold, offset_of, release_all, shifted,
)
from hal.vulkan.pipeline cimport Pipeline
from hal.vulkan.tuning cimport GROUP_BYTES, MOST_TABLED, ROW_BYTES, SMALLEST_PIECE
from hal.vulkan.vector cimport append, reserve_item


cdef enum:
    COMPUTE = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
    TRANSFER = VK_PIPELINE_STAGE_TRANSFER_BIT
    DEVICE_STAGES = COMPUTE | TRANSFER | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
    POOL_SETS = 128
    POOL_DESCRIPTORS = 512
    SMALLEST_ARENA = 4096
    LONGEST_ROW = 1 << 30  # move.comp counts in 32 bits
    PATTERN_SLACK = 16  # it reads this far past the end of a pattern


cdef struct MoveArguments:
    Row only
    uint64_t table


cdef void reset_encoder(Encoder* encoder) noexcept nogil:
    cdef const Gpu* gpu = encoder.toolkit.gpu
    cdef int64_t index
    if encoder.buffers_used:
        gpu.vk.vkResetCommandPool(gpu.handle, encoder.pool, 0)
    for index in range(encoder.descriptor_pools_used):
        gpu.vk.vkResetDescriptorPool(
            gpu.handle, (<VkDescriptorPool*>encoder.descriptor_pools.items)[index], 0)
    release_all(encoder.toolkit.heap, &encoder.blocks)
    encoder.commands = NULL
    encoder.buffers_used = encoder.rows.count = 0
    encoder.descriptor_pools_used = encoder.sets_left = 0
    encoder.constants.used = encoder.constants.size = 0
    encoder.staging.used = encoder.staging.size = 0


cdef void destroy_encoder(Encoder* encoder) noexcept nogil:
    cdef const Gpu* gpu = encoder.toolkit.gpu
    cdef int64_t index
    gpu.vk.vkDestroyCommandPool(gpu.handle, encoder.pool, NULL)
    for index in range(encoder.descriptor_pools.count):
        gpu.vk.vkDestroyDescriptorPool(
            gpu.handle, (<VkDescriptorPool*>encoder.descriptor_pools.items)[index], NULL)
    release_all(encoder.toolkit.heap, &encoder.blocks)
    free(encoder.buffers.items)
    free(encoder.rows.items)
    free(encoder.descriptor_pools.items)


cdef VkResult add_buffer(Encoder* encoder) noexcept nogil:
    cdef const Gpu* gpu = encoder.toolkit.gpu
    cdef VkCommandPoolCreateInfo pool_info = blank_VkCommandPoolCreateInfo()
    cdef VkCommandPool pool
    cdef VkResult result
    if not encoder.pool:
        pool_info.flags = 0 if encoder.is_reusable else VK_COMMAND_POOL_CREATE_TRANSIENT_BIT
        pool_info.queueFamilyIndex = gpu.queue_family
        result = gpu.vk.vkCreateCommandPool(gpu.handle, &pool_info, NULL, &pool)
        if result:
            return result
        encoder.pool = pool
    if not reserve_item(&encoder.buffers, sizeof(VkCommandBuffer)):
        return VK_ERROR_OUT_OF_HOST_MEMORY
    cdef VkCommandBufferAllocateInfo info = blank_VkCommandBufferAllocateInfo()
    info.commandPool, info.commandBufferCount = encoder.pool, 1
    result = gpu.vk.vkAllocateCommandBuffers(
        gpu.handle, &info, <VkCommandBuffer*>encoder.buffers.items + encoder.buffers.count)
    encoder.buffers.count += result == VK_SUCCESS
    return result


cdef VkResult begin_commands(Encoder* encoder) noexcept nogil:
    cdef VkResult result = encoder.buffers_used == encoder.buffers.count and add_buffer(encoder)
    if result:
        return result
    cdef VkCommandBuffer commands = (<VkCommandBuffer*>encoder.buffers.items)[encoder.buffers_used]
    cdef VkCommandBufferBeginInfo info = blank_VkCommandBufferBeginInfo()
    info.flags = (VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT if encoder.is_reusable
                  else VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
    encoder.buffers_used += 1
    result = encoder.toolkit.gpu.vk.vkBeginCommandBuffer(commands, &info)
    if result == VK_SUCCESS:
        encoder.commands, encoder.bound = commands, NULL
        encoder.stages_used = encoder.stages_behind = 0
    return result


cdef inline VkAccessFlags writes_of(VkPipelineStageFlags stages) noexcept nogil:
    return ((VK_ACCESS_SHADER_WRITE_BIT if stages & COMPUTE else 0)
            | (VK_ACCESS_TRANSFER_WRITE_BIT if stages & TRANSFER else 0))


cdef inline VkAccessFlags reads_of(VkPipelineStageFlags stages) noexcept nogil:
    return ((VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT if stages & COMPUTE else 0)
            | (VK_ACCESS_TRANSFER_READ_BIT if stages & TRANSFER else 0)
            | (VK_ACCESS_INDIRECT_COMMAND_READ_BIT
               if stages & VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT else 0)
            | (VK_ACCESS_HOST_READ_BIT if stages & VK_PIPELINE_STAGE_HOST_BIT else 0))


cdef void make_wait(Encoder* encoder, VkPipelineStageFlags stages) noexcept nogil:
    """Make later commands of `stages` wait for all earlier ones."""
    cdef VkMemoryBarrier barrier = blank_VkMemoryBarrier()
    barrier.srcAccessMask = writes_of(encoder.stages_used)
    barrier.dstAccessMask = writes_of(stages) | reads_of(stages)
    encoder.toolkit.gpu.vk.vkCmdPipelineBarrier(encoder.commands, encoder.stages_used, stages, 0,
                                                1, &barrier, 0, NULL, 0, NULL)


cdef VkResult enter_stages(Encoder* encoder, VkPipelineStageFlags stages) noexcept nogil:
    cdef VkResult result = encoder.commands == NULL and begin_commands(encoder)
    if result:
        return result
    # A barrier is recorded only for the stages that come after it: some cost far more than others.
    if stages & encoder.stages_behind:
        make_wait(encoder, stages & encoder.stages_behind)
        encoder.stages_behind &= ~stages
    encoder.stages_used |= stages
    return VK_SUCCESS


cdef VkResult encode_barrier(Encoder* encoder) noexcept nogil:
    cdef VkResult result = flush_rows(encoder)
    encoder.stages_behind = DEVICE_STAGES
    return result


cdef VkResult end_commands(Encoder* encoder, VkCommandBuffer* commands) noexcept nogil:
    cdef VkResult result = flush_rows(encoder)
    commands[0] = encoder.commands
    if result or encoder.commands == NULL:
        return result
    make_wait(encoder, DEVICE_STAGES | VK_PIPELINE_STAGE_HOST_BIT)
    encoder.commands = NULL
    return encoder.toolkit.gpu.vk.vkEndCommandBuffer(commands[0])


cdef VkResult reserve(Encoder* encoder, Arena* arena, int kind, int64_t size, int64_t alignment,
                      Place* place) noexcept nogil:
    cdef int64_t capacity, start = (arena.used + alignment - 1) & -alignment
    cdef VkResult result
    if start + size > arena.size or arena.size == 0:
        capacity = max(size, min(2 * arena.size, <int64_t>SMALLEST_PIECE), <int64_t>SMALLEST_ARENA)
        result = acquire(encoder.toolkit.heap, kind, capacity, &arena.block)
        if result:
            return result
        hold(&encoder.blocks, arena.block)
        arena.size, start = capacity, 0
    arena.used = start + size
    place[0] = shifted(arena.block, start)
    return VK_SUCCESS


cdef VkResult reserve_constants(Encoder* encoder, int64_t size, int64_t alignment,
                                Place* place) noexcept nogil:
    cdef const Toolkit* toolkit = encoder.toolkit
    # The device memory that the host can map may be a small window, which others use too.
    return (reserve(encoder, &encoder.constants, toolkit.constants_kind, size, alignment, place)
            and reserve(encoder, &encoder.constants, toolkit.staging_kind, size, alignment, place))


cdef VkResult reserve_staging(Encoder* encoder, int64_t size, Place* place) noexcept nogil:
    return reserve(encoder, &encoder.staging, encoder.toolkit.staging_kind, size,
                   64 if size >= 64 else 16, place)


cdef VkResult embed(Encoder* encoder, const void* data, int64_t size, Place* place) noexcept nogil:
    cdef VkResult result = reserve_constants(encoder, size, 16, place)
    if result == VK_SUCCESS:
        memcpy(<void*>place.address, data, size)
    return result


cdef VkResult add_descriptor_pool(Encoder* encoder) noexcept nogil:
    cdef const Gpu* gpu = encoder.toolkit.gpu
    cdef VkDescriptorPoolSize[2] sizes
    sizes[0] = VkDescriptorPoolSize(VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, POOL_DESCRIPTORS)
    sizes[1] = VkDescriptorPoolSize(VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, POOL_DESCRIPTORS)
    cdef VkDescriptorPoolCreateInfo info = blank_VkDescriptorPoolCreateInfo()
    info.maxSets, info.poolSizeCount, info.pPoolSizes = POOL_SETS, 2, sizes
    if not reserve_item(&encoder.descriptor_pools, sizeof(VkDescriptorPool)):
        return VK_ERROR_OUT_OF_HOST_MEMORY
    cdef VkResult result = gpu.vk.vkCreateDescriptorPool(
        gpu.handle, &info, NULL,
        <VkDescriptorPool*>encoder.descriptor_pools.items + encoder.descriptor_pools.count)
    encoder.descriptor_pools.count += result == VK_SUCCESS
    return result


cdef VkResult allocate_sets(Encoder* encoder, const Pipeline* pipeline,
                            VkDescriptorSet* sets) noexcept nogil:
    cdef VkResult result
    if (encoder.sets_left < pipeline.set_count
            or encoder.descriptors_left < pipeline.descriptor_count):
        if encoder.descriptor_pools_used == encoder.descriptor_pools.count:
            result = add_descriptor_pool(encoder)
            if result:
                return result
        encoder.descriptor_pools_used += 1
        encoder.sets_left, encoder.descriptors_left = POOL_SETS, POOL_DESCRIPTORS
    encoder.sets_left -= pipeline.set_count
    encoder.descriptors_left -= pipeline.descriptor_count
    cdef VkDescriptorSetAllocateInfo info = blank_VkDescriptorSetAllocateInfo()
    info.descriptorPool = (<VkDescriptorPool*>encoder.descriptor_pools.items)[
        encoder.descriptor_pools_used - 1]
    info.descriptorSetCount = pipeline.set_count
    info.pSetLayouts = &pipeline.set_layouts[0]
    return encoder.toolkit.gpu.vk.vkAllocateDescriptorSets(encoder.toolkit.gpu.handle, &info, sets)


cdef VkResult bind(Encoder* encoder, const Pipeline* pipeline, const void* pushed) noexcept nogil:
    cdef const Gpu* gpu = encoder.toolkit.gpu
    cdef VkResult result = enter_stages(encoder, COMPUTE)
    if result:
        return result
    if encoder.bound != pipeline:
        gpu.vk.vkCmdBindPipeline(encoder.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle)
        encoder.bound = pipeline
    if pipeline.push_size:
        gpu.vk.vkCmdPushConstants(encoder.commands, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  pipeline.push_size, pushed)
    return VK_SUCCESS


cdef VkResult launch(Encoder* encoder, const Pipeline* pipeline, const void* pushed,
                     int64_t items) noexcept nogil:
    cdef VkResult result = bind(encoder, pipeline, pushed)
    if result == VK_SUCCESS:
        encoder.toolkit.gpu.vk.vkCmdDispatch(
            encoder.commands, min((items - 1) // GROUP_SIZE + 1, <int64_t>MOST_GROUPS), 1, 1)
    return result


cdef inline int64_t threads_for(int64_t size) noexcept nogil:
    """Each thread waits for one load before its next, so a short move gives it only one."""
    return max(min(size, <int64_t>MOST_TABLED) // 16, size * GROUP_SIZE // GROUP_BYTES, 1)


cdef VkResult launch_row(Encoder* encoder, Row row) noexcept nogil:
    cdef MoveArguments arguments
    arguments.only, arguments.table = row, 0
    return launch(encoder, encoder.toolkit.move, &arguments, threads_for(row.size))


cdef VkResult flush_rows(Encoder* encoder) noexcept nogil:
    cdef int64_t count = encoder.rows.count
    encoder.rows.count = 0
    if count <= 1:
        return count and launch_row(encoder, (<Row*>encoder.rows.items)[0])
    cdef Place table
    cdef VkResult result = embed(encoder, encoder.rows.items, count * sizeof(Row), &table)
    if result:
        return result
    cdef int64_t index, total = 0
    for index in range(count):
        total += (<Row*>encoder.rows.items)[index].size
    cdef MoveArguments arguments
    arguments.only, arguments.table = Row(0, 0, 0, 0), device_address_of(table)
    result = bind(encoder, encoder.toolkit.move, &arguments)
    if result == VK_SUCCESS:
        encoder.toolkit.gpu.vk.vkCmdDispatch(
            encoder.commands, (threads_for(total) - 1) // (count * GROUP_SIZE) + 1, count, 1)
    return result


cdef VkResult add_row(Encoder* encoder, Row row) noexcept nogil:
    cdef Row* added = <Row*>append(&encoder.rows, sizeof(Row))
    if added == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    added[0] = row
    return encoder.rows.count == MOST_GROUPS and flush_rows(encoder)


cdef VkResult shade(Encoder* encoder, Place dst, uint64_t src, int64_t length,
                    int64_t period) noexcept nogil:
    """Copy, or with a period fill, by move.comp."""
    cdef bint is_tabled = length <= MOST_TABLED
    cdef int64_t done = 0, step = ROW_BYTES if is_tabled else LONGEST_ROW
    cdef VkResult result = VK_SUCCESS
    cdef Row row
    if period:
        step = max(step - step % period, period)
    while done < length and not result:
        row = Row(device_address_of(dst) + done, src if period else src + done,
                  min(step, length - done), period)
        result = add_row(encoder, row) if is_tabled else launch_row(encoder, row)
        done += step
    return result


cdef inline bint suits_driver(const Toolkit* toolkit, Place dst, Place src,
                              int64_t length) noexcept nogil:
    if dst.chunk.flags & src.chunk.flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT:
        return length >= toolkit.driver_size_local
    return length >= toolkit.driver_size_mapped


cdef VkResult encode_copy(Encoder* encoder, Place dst, Place src, int64_t length) noexcept nogil:
    if length == 0 or not suits_driver(encoder.toolkit, dst, src, length):
        return shade(encoder, dst, device_address_of(src), length, 0)
    cdef VkBufferCopy region = VkBufferCopy(offset_of(src), offset_of(dst), length)
    cdef VkResult result = enter_stages(encoder, TRANSFER)
    if result == VK_SUCCESS:
        encoder.toolkit.gpu.vk.vkCmdCopyBuffer(encoder.commands, src.chunk.buffer,
                                               dst.chunk.buffer, 1, &region)
    return result


cdef VkResult shade_fill(Encoder* encoder, Place dst, int64_t length, const char* pattern,
                         int64_t period, int64_t phase) noexcept nogil:
    """Fill from byte `phase` of the pattern on."""
    if length == 0:
        return VK_SUCCESS
    # Laid out like dst and repeated to a multiple of 16, a short pattern is read in whole vectors.
    cdef int64_t index, lead = device_address_of(dst) & 15, stored = period
    while stored % 16 and stored < min(length, <int64_t>ROW_BYTES // 4):
        stored *= 2
    cdef Place place
    cdef VkResult result = reserve_constants(encoder, lead + stored + PATTERN_SLACK, 16, &place)
    if result:
        return result
    for index in range(stored + PATTERN_SLACK):
        (<char*>place.address)[lead + index] = pattern[phase]
        phase = phase + 1 if phase + 1 < period else 0
    return shade(encoder, dst, device_address_of(place) + lead, length, stored)


cdef VkResult encode_fill(Encoder* encoder, Place dst, int64_t length, const char* pattern,
                          int64_t period) noexcept nogil:
    cdef int64_t index, head = -offset_of(dst) & 3, middle = (length - head) & -4
    if 4 % period or middle <= 0 or not suits_driver(encoder.toolkit, dst, dst, length):
        return shade_fill(encoder, dst, length, pattern, period, 0)
    cdef uint32_t word = 0
    for index in range(4):
        (<char*>&word)[index] = pattern[(head + index) % period]
    cdef VkResult result = enter_stages(encoder, TRANSFER)
    if result:
        return result
    encoder.toolkit.gpu.vk.vkCmdFillBuffer(encoder.commands, dst.chunk.buffer,
                                           offset_of(dst) + head, middle, word)
    return (shade_fill(encoder, dst, head, pattern, period, 0)
            or shade_fill(encoder, shifted(dst, head + middle), length - head - middle, pattern,
                          period, head % period))
