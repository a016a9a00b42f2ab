"""Feeds a run to a stream: recorded segments as they are, other commands one at a time."""
from libc.stdint cimport int64_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport free, malloc

from hal.core.command cimport (
    BARRIER, BLOCKS, DISPATCH, FILL, MOST_REGIONS, NOTHING, ON_DEVICE, STRIDED, UPDATE, Access,
    Command, list_accesses, name_of, resolve,
)
from hal.core.run cimport FAILED, OUT_OF_MEMORY, Pass, Run, fail_command, has_failed
from hal.host.processor cimport execute_command
from hal.native.kernel cimport MESSAGE_SIZE
from hal.native.sync cimport load_relaxed
from hal.runtime.context cimport is_interrupted
from hal.runtime.trace cimport Span, close_span, is_tracing, open_span
from hal.vulkan.api cimport *
from hal.vulkan.blocks cimport perform_blocks
from hal.vulkan.dispatch cimport perform_dispatch
from hal.vulkan.heap cimport Chunk, Heap, Place, acquire, hold, locate, release_all
from hal.vulkan.stream cimport (
    STOPPED, Stream, add_load, end_command, enqueue, next_level, next_pass, settle,
)
from hal.vulkan.transfers cimport perform_copy, perform_fill, perform_strided, transfer_bytes
from hal.vulkan.tuning cimport COMMAND_LOAD


cdef enum:
    LIKE_HOST_MEMORY = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT


cdef bint suits_host(Stream* stream, const Pass* current, const Command* command) noexcept nogil:
    """Whether a transfer is all in plain host memory, or between that and a mapping as good."""
    cdef Access[MOST_REGIONS] accesses
    cdef bint has_plain = command.kind == UPDATE, has_mapped = False
    cdef const Chunk* chunk
    cdef uint64_t address
    cdef int index
    for index in range(list_accesses(command, accesses)):
        address = resolve(accesses[index].start, current.slots)
        if address & ON_DEVICE:
            return False
        chunk = locate(stream.toolkit.heap, address).chunk
        if chunk != NULL and (stream.has_work or LIKE_HOST_MEMORY & ~chunk.flags):
            return False
        has_plain |= chunk == NULL
        has_mapped |= chunk != NULL
    return has_plain or not has_mapped


cdef VkResult perform_on_host(Stream* stream, const Pass* current,
                              const Command* command) noexcept nogil:
    cdef VkResult result = stream.has_work and settle(stream)
    cdef void* own = stream.run.context.pool
    if result == VK_SUCCESS:
        stream.run.context.pool = stream.toolkit.host_pool
        execute_command(stream.run, current, command)
        stream.run.context.pool = own
    return result or load_relaxed(&stream.run.context.interrupted) != 0 and STOPPED


cdef VkResult perform_on_device(Stream* stream, const Pass* current,
                                const Command* command) noexcept nogil:
    cdef Heap* heap = stream.toolkit.heap
    if command.kind == DISPATCH:
        return perform_dispatch(stream, current, command)
    if command.kind == BLOCKS:
        return perform_blocks(stream, current, command)
    if command.kind == STRIDED:
        return perform_strided(stream, current, command)
    cdef Place dst = locate(heap, resolve(command.dst, current.slots))
    if command.kind == FILL:
        return perform_fill(stream, dst, command)
    if command.kind == UPDATE:
        return transfer_bytes(stream, dst, Place(NULL, <uint64_t>command.detail), command.length)
    return perform_copy(stream, dst, locate(heap, resolve(command.src, current.slots)),
                        command.length)


cdef VkResult perform(Stream* stream, const Pass* current, const Command* command) noexcept nogil:
    if command.kind in (BARRIER, NOTHING) or command.kind <= FILL and command.length == 0:
        return VK_SUCCESS
    cdef bint is_live = stream.run != NULL
    if is_live and command.kind != DISPATCH and suits_host(stream, current, command):
        return perform_on_host(stream, current, command)
    cdef bint is_traced = is_live and is_tracing()
    cdef Span span
    if is_traced:
        open_span(&span, name_of(command))
    cdef VkResult result = perform_on_device(stream, current, command)
    end_command(stream)
    add_load(stream, COMMAND_LOAD)
    if is_traced:  # so that the span lasts as long as the command
        result = result or settle(stream)
        close_span(&span, command.length)
    return result


cdef VkResult process_pass(Stream* stream, const Pass* current, int64_t* index) noexcept nogil:
    """Keep `index` at the command in hand. After a failure, only earlier commands still run."""
    cdef const Script* script = <Script*>current.lowered
    cdef Run* run = stream.run
    cdef int64_t at = 0, count = current.count if script == NULL else script.count
    cdef VkResult result = VK_SUCCESS
    cdef Cue cue
    while at < count and not result:
        cue = Cue(at, True, NULL, 1) if script == NULL else script.cues[at]
        index[0] = cue.index
        result = at != 0 and cue.starts_level and next_level(stream)
        if cue.segment != NULL and not has_failed(run) and not is_tracing():
            result = result or enqueue(stream, cue.segment)
            at += cue.covered
        else:
            if cue.index < load_relaxed(&run.failed_at):
                result = result or perform(stream, current, current.commands + cue.index)
            at += 1
    return result


cdef VkResult process_housed(Stream* stream, const Pass* current, int64_t* index) noexcept nogil:
    """Run a pass that gathers strided bindings into temporaries, which live on the device."""
    cdef const int64_t* sizes = (<Script*>current.lowered).temporary_sizes
    cdef Heap* heap = stream.toolkit.heap
    cdef uint64_t* slots = <uint64_t*>malloc(current.slot_count * sizeof(uint64_t))
    if slots == NULL:
        return VK_ERROR_OUT_OF_HOST_MEMORY
    cdef Place block, blocks = Place(NULL, 0)
    cdef VkResult result = VK_SUCCESS
    cdef int64_t slot
    for slot in range(current.slot_count):
        slots[slot] = current.slots[slot]
        if sizes[slot] and not result:
            result = acquire(heap, stream.toolkit.local_kind, sizes[slot], &block)
            if result == VK_SUCCESS:
                hold(&blocks, block)
                slots[slot] = block.address
    cdef Pass housed = current[0]
    housed.slots, housed.lowered = slots, NULL
    result = result or process_pass(stream, &housed, index)
    cdef VkResult settled = settle(stream)  # the frames refer to `housed` and to the blocks
    release_all(heap, &blocks)
    free(slots)
    return result if result < 0 else settled or result


cdef void fail_run(Run* run, const Pass* current, int64_t index, VkResult result) noexcept nogil:
    cdef char[MESSAGE_SIZE] message
    cdef const Command* command = current.commands + index
    if result in (VK_ERROR_OUT_OF_HOST_MEMORY, VK_ERROR_OUT_OF_DEVICE_MEMORY):
        fail_command(run, current, command, OUT_OF_MEMORY,
                     "no memory for the command's staging or temporaries")
    elif result == VK_ERROR_DEVICE_LOST:
        fail_command(run, current, command, FAILED,
                     "the Vulkan device was lost: close it and open it again")
    else:
        snprintf(message, MESSAGE_SIZE, "the Vulkan driver answered VkResult %d", result)
        fail_command(run, current, command, FAILED, message)


cdef void process(Stream* stream) noexcept nogil:
    cdef Run* run = stream.run
    cdef const Pass* current
    cdef const Pass* latest = NULL
    cdef int64_t done, index = 0
    cdef VkResult result = VK_SUCCESS
    for done in range(run.total):
        result = done != 0 and (next_pass(stream) or is_interrupted(&run.context) and STOPPED)
        if result or has_failed(run):
            break
        current = run.passes + done % run.pass_count
        if current.count:
            latest, index = current, 0
            if current.lowered != NULL and (<Script*>current.lowered).temporary_sizes != NULL:
                result = process_housed(stream, current, &index)
            else:
                result = process_pass(stream, current, &index)
            if result:
                break
    cdef VkResult settled = settle(stream)
    if latest != NULL and (result < 0 or settled):
        fail_run(run, latest, index, result if result < 0 else settled)
