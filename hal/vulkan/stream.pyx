"""Submits a run's work in frames, and does the host's part before and after each."""
from libc.stdint cimport UINT32_MAX, UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from hal.core.command cimport Command
from hal.core.run cimport Pass
from hal.native.sync cimport load_relaxed, now, relax, store_relaxed
from hal.runtime.context cimport Context, is_interrupted
from hal.runtime.lock cimport lock, unlock
from hal.runtime.pool cimport parallel_for
from hal.runtime.strided cimport copy_strided
from hal.runtime.transfer cimport parallel_move
from hal.runtime.tuning cimport COMMAND_COST, POLL_NANOSECONDS
from hal.vulkan.api cimport *
from hal.vulkan.encoder cimport (
    Toolkit, destroy_encoder, embed, encode_barrier, end_commands, reset_encoder,
)
from hal.vulkan.exiting cimport is_exit_waiting
from hal.vulkan.gpu cimport Gpu
from hal.vulkan.heap cimport Place, acquire, device_address_of, hold, link_of
from hal.vulkan.tuning cimport (
    BATCH_NANOSECONDS, DEVICE_SPIN_NANOSECONDS, FIRST_BATCH, FRAME_COUNT, LARGEST_PIECE,
    MOST_BATCHED, MOST_TABLED,
)
from hal.vulkan.vector cimport Vector, append


cdef struct Check:
    const Verdict* verdict
    Report report
    const Pass* current
    const Command* command


cdef VkResult create_stream(const Toolkit* toolkit, Stream** created) noexcept nogil:
    cdef Stream* stream = <Stream*>calloc(1, sizeof(Stream))
    if stream == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    cdef VkSemaphoreTypeCreateInfo kind = blank_VkSemaphoreTypeCreateInfo()
    kind.semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE
    cdef VkSemaphoreCreateInfo info = blank_VkSemaphoreCreateInfo()
    info.pNext = &kind
    cdef VkResult result = toolkit.gpu.vk.vkCreateSemaphore(toolkit.gpu.handle, &info, NULL,
                                                            &stream.timeline)
    if result:
        free(stream)
        return result
    cdef int index
    for index in range(FRAME_COUNT):
        stream.frames[index].encoder.toolkit = toolkit
    stream.toolkit, stream.staging.pool = toolkit, toolkit.host_pool
    start_afresh(stream)
    created[0] = stream
    return VK_SUCCESS


cdef void destroy_stream(Stream* stream) noexcept nogil:
    cdef Frame* frame
    cdef int index
    for index in range(FRAME_COUNT):
        frame = stream.frames + index
        destroy_encoder(&frame.encoder)
        free(frame.batch.items)
        free(frame.uploads.items)
        free(frame.downloads.items)
        free(frame.checks.items)
    stream.toolkit.gpu.vk.vkDestroySemaphore(stream.toolkit.gpu.handle, stream.timeline, NULL)
    free(stream)


cdef void start_afresh(Stream* stream) noexcept nogil:
    stream.current = 0
    stream.encoder = &stream.frames[0].encoder
    stream.batch_limit = FIRST_BATCH
    stream.has_work = stream.has_checks = False
    stream.downloads_start, stream.downloads_end = UINT64_MAX, 0


cdef int move_each(void* moves, int64_t begin, int64_t end) noexcept nogil:
    cdef const HostMove* move
    cdef int64_t index
    for index in range(begin, end):
        move = <HostMove*>moves + index
        memcpy(move.dst, move.src, move.size)
    return 0


cdef inline bint is_small(const HostMove* move) noexcept nogil:
    return move.ndim == 0 and move.size <= MOST_TABLED


cdef void make_moves(Context* context, const Vector* vector) noexcept nogil:
    cdef HostMove* move = <HostMove*>vector.items
    cdef HostMove* end = move + vector.count
    cdef int64_t count, cost
    while move != end:
        count = cost = 0
        while move + count != end and is_small(move + count) and move[count].level == move.level:
            cost += move[count].size + COMMAND_COST
            count += 1
        if count > 1:
            parallel_for(context, move_each, move, count, cost)
        elif move.ndim:
            copy_strided(context, move.dst, move.layout + move.ndim, move.src, NULL, move.ndim,
                         move.layout, move.size)
        else:
            parallel_move(context, move.dst, move.src, move.size)
        move += max(count, 1)


cdef VkResult add_to_batch(Frame* frame, VkCommandBuffer commands) noexcept nogil:
    cdef VkCommandBuffer* added = <VkCommandBuffer*>append(&frame.batch, sizeof(VkCommandBuffer))
    if added == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    added[0] = commands
    return VK_SUCCESS


cdef VkResult close_commands(Frame* frame) noexcept nogil:
    cdef VkCommandBuffer commands
    return (end_commands(&frame.encoder, &commands)
            or commands != NULL and add_to_batch(frame, commands))


cdef VkResult send(Stream* stream, Frame* frame) noexcept nogil:
    cdef Gpu* gpu = stream.toolkit.gpu
    if load_relaxed(&gpu.is_lost) or is_exit_waiting():
        return VK_ERROR_DEVICE_LOST
    make_moves(&stream.staging, &frame.uploads)
    cdef uint64_t value = stream.submitted + 1
    cdef VkTimelineSemaphoreSubmitInfo values = blank_VkTimelineSemaphoreSubmitInfo()
    values.signalSemaphoreValueCount, values.pSignalSemaphoreValues = 1, &value
    cdef VkSubmitInfo info = blank_VkSubmitInfo()
    info.pNext = &values
    info.commandBufferCount = frame.batch.count
    info.pCommandBuffers = <VkCommandBuffer*>frame.batch.items
    info.signalSemaphoreCount, info.pSignalSemaphores = 1, &stream.timeline
    lock(&gpu.queue_lock)
    cdef VkResult result = gpu.vk.vkQueueSubmit(gpu.queue, 1, &info, 0)
    unlock(&gpu.queue_lock)
    if result == VK_SUCCESS:
        stream.submitted = value
    elif result == VK_ERROR_DEVICE_LOST:
        store_relaxed(&gpu.is_lost, True)
    return result


cdef VkResult submit(Stream* stream) noexcept nogil:
    cdef Frame* frame = stream.frames + stream.current
    cdef VkResult result = close_commands(frame) or frame.batch.count and send(stream, frame)
    if result:
        frame.downloads.count = frame.checks.count = 0
    # Even an empty frame may hold scratch that earlier ones use.
    frame.is_submitted, frame.done_at = True, stream.submitted
    return result


cdef VkResult wait_for(Stream* stream, uint64_t value) noexcept nogil:
    """Work on the device cannot be called back, so this notes an interrupt and goes on waiting."""
    cdef Gpu* gpu = stream.toolkit.gpu
    cdef uint64_t reached = 0
    cdef VkResult result
    if value <= stream.completed:
        return VK_SUCCESS
    cdef int64_t spin_until = 0 if gpu.is_cpu else now() + DEVICE_SPIN_NANOSECONDS
    while now() < spin_until and reached < value:
        if gpu.vk.vkGetSemaphoreCounterValue(gpu.handle, stream.timeline, &reached):
            break
        relax()
    cdef VkSemaphoreWaitInfo info = blank_VkSemaphoreWaitInfo()
    info.semaphoreCount, info.pSemaphores, info.pValues = 1, &stream.timeline, &value
    # Even after spinning: on a lost device the counter may hold anything, and this call says so.
    while True:
        result = gpu.vk.vkWaitSemaphores(gpu.handle, &info, POLL_NANOSECONDS)
        # A wait that lacked memory says nothing of the work, whose memory must not be reused yet.
        if load_relaxed(&gpu.is_lost) or result not in (
                VK_TIMEOUT, VK_ERROR_OUT_OF_HOST_MEMORY, VK_ERROR_OUT_OF_DEVICE_MEMORY):
            break
        if stream.run != NULL:
            is_interrupted(&stream.run.context)
    if result:
        store_relaxed(&gpu.is_lost, True)
    if load_relaxed(&gpu.is_lost):
        return VK_ERROR_DEVICE_LOST
    stream.completed = value
    return VK_SUCCESS


cdef VkResult retire(Stream* stream, Frame* frame) noexcept nogil:
    if not frame.is_submitted:
        return VK_SUCCESS
    cdef VkResult result = wait_for(stream, frame.done_at)
    cdef const Check* check
    cdef int64_t index
    if result == VK_SUCCESS:
        make_moves(&stream.staging, &frame.downloads)
        for index in range(frame.checks.count):
            check = <Check*>frame.checks.items + index
            if check.verdict.position != UINT32_MAX:
                check.report(stream.run, check.current, check.command, check.verdict[0])
    reset_encoder(&frame.encoder)
    frame.batch.count = frame.uploads.count = frame.downloads.count = frame.checks.count = 0
    frame.load, frame.is_submitted = 0, False
    return result


cdef VkResult settle(Stream* stream) noexcept nogil:
    cdef VkResult retired, result = submit(stream)
    cdef int age
    for age in range(1, FRAME_COUNT + 1):
        retired = retire(stream, stream.frames + (stream.current + age) % FRAME_COUNT)
        result = result or retired
    start_afresh(stream)
    return result


cdef VkResult advance(Stream* stream) noexcept nogil:
    cdef VkResult result = submit(stream)
    stream.current = (stream.current + 1) % FRAME_COUNT
    cdef Frame* frame = stream.frames + stream.current
    cdef bint keeps_pace = frame.is_submitted  # with the device, now that every frame is out
    cdef int64_t batched = frame.batch.count
    cdef VkResult retired = retire(stream, frame)
    cdef int64_t timely, time = now()
    if keeps_pace:
        timely = batched * BATCH_NANOSECONDS // (time - stream.advanced_at + 1)
        stream.batch_limit = max(1, min(timely, 4 * batched, <int64_t>MOST_BATCHED))
    stream.encoder, stream.advanced_at = &frame.encoder, time
    return result or retired or is_interrupted(&stream.run.context) and STOPPED


cdef VkResult make_room(Stream* stream) noexcept nogil:
    cdef const Frame* frame = stream.frames + stream.current
    stream.has_work = True
    if stream.run != NULL and (frame.load >= LARGEST_PIECE
                               or frame.batch.count >= stream.batch_limit):
        return advance(stream)
    return VK_SUCCESS


cdef VkResult enqueue(Stream* stream, VkCommandBuffer commands) noexcept nogil:
    return (make_room(stream) or close_commands(stream.frames + stream.current)
            or add_to_batch(stream.frames + stream.current, commands))


cdef VkResult next_pass(Stream* stream) noexcept nogil:
    # In a command buffer of its own, each pass counts towards the batch.
    return close_commands(stream.frames + stream.current) or next_level(stream)


cdef VkResult barrier(Stream* stream) noexcept nogil:
    stream.level += 1
    return encode_barrier(stream.encoder)


cdef VkResult next_level(Stream* stream) noexcept nogil:
    return settle(stream) if stream.has_checks else barrier(stream)


cdef VkResult await_host_bytes(Stream* stream, uint64_t start, uint64_t end) noexcept nogil:
    if start < stream.downloads_end and stream.downloads_start < end:
        return settle(stream) or make_room(stream)
    return VK_SUCCESS


cdef VkResult take_scratch(Stream* stream, int64_t size, Place* place) noexcept nogil:
    cdef const Toolkit* toolkit = stream.toolkit
    cdef VkResult result = acquire(toolkit.heap, toolkit.local_kind, size, place)
    if result and stream.run != NULL:  # earlier commands may hold what is missing
        result = settle(stream) or acquire(toolkit.heap, toolkit.local_kind, size, place)
    if result == VK_SUCCESS:
        hold(&stream.scratch, place[0])
        stream.scratch_size += size
    return result


cdef void end_command(Stream* stream) noexcept nogil:
    cdef Place block
    while stream.scratch.chunk != NULL:
        block = stream.scratch
        stream.scratch = link_of(block)[0]
        hold(&stream.encoder.blocks, block)
    add_load(stream, stream.scratch_size)
    stream.scratch_size = 0


cdef VkResult defer(Stream* stream, Vector* moves, HostMove move) noexcept nogil:
    cdef HostMove* added = <HostMove*>append(moves, sizeof(HostMove))
    if added == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    added[0] = move
    added.level = stream.level
    return VK_SUCCESS


cdef VkResult defer_upload(Stream* stream, Place staging, const char* src,
                           int64_t size) noexcept nogil:
    return defer(stream, &stream.frames[stream.current].uploads,
                 HostMove(<char*>staging.address, src, size, 0, 0, NULL))


cdef VkResult defer_download(Stream* stream, HostMove move, uint64_t start,
                             uint64_t end) noexcept nogil:
    stream.downloads_start = min(stream.downloads_start, start)
    stream.downloads_end = max(stream.downloads_end, end)
    return defer(stream, &stream.frames[stream.current].downloads, move)


cdef VkResult add_check(Stream* stream, const Pass* current, const Command* command, Report report,
                        uint64_t* verdict_address) noexcept nogil:
    cdef Verdict passed = Verdict(0, UINT32_MAX, 0)
    cdef Place place
    cdef VkResult result = embed(stream.encoder, &passed, sizeof(Verdict), &place)
    if result:
        return result
    cdef Check* added = <Check*>append(&stream.frames[stream.current].checks, sizeof(Check))
    if added == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    added[0] = Check(<Verdict*>place.address, report, current, command)
    verdict_address[0] = device_address_of(place)
    stream.has_checks = True
    return VK_SUCCESS
