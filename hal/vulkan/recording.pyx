"""Records a program into reusable command buffers, once for each set of device bindings.

A command that needs the host as it runs (to stage an array, read a scalar or hear of a bad index)
is left out, and falls between two recorded segments.
"""
cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from hal.core.blocks cimport FIRST_INDEX_REGION
from hal.core.command cimport (
    BLOCKS, DISPATCH, MOST_REGIONS, Access, Command, Operation, list_accesses, regions_of, resolve,
)
from hal.core.dispatch cimport Dispatch, dispatch_of, needs_of
from hal.core.footprint cimport conflict
from hal.core.memory cimport Slot
from hal.core.plan cimport Plan, Planned
from hal.core.program cimport Program
from hal.core.run cimport Pass
from hal.vulkan cimport loader
from hal.vulkan.api cimport VK_SUCCESS, VkResult
from hal.vulkan.dispatch cimport require_valid_dispatch
from hal.vulkan.encoder cimport Encoder, destroy_encoder, end_commands
from hal.vulkan.engine cimport Engine
from hal.vulkan.exiting cimport enter_driver, leave_driver
from hal.vulkan.heap cimport Heap, Place, locate, offset_of
from hal.vulkan.loader cimport check
from hal.vulkan.processor cimport Cue, Script, perform
from hal.vulkan.stream cimport Stream, barrier
from hal.vulkan.tuning cimport (
    MOST_EMBEDDED, MOST_RECORDINGS, MOST_SEGMENT_COST, MOST_SEGMENT_LEVELS,
)


@cython.final
@cython.no_gc
cdef class Recording:
    """A script and the command buffers in it. Any number of runs may use it at once."""

    cdef Engine engine
    cdef Encoder encoder
    cdef Script script

    def __cinit__(self, Engine engine):
        self.engine = engine
        self.encoder.toolkit = &engine.streams.toolkit
        self.encoder.is_reusable = True

    def __dealloc__(self):
        PyMem_Free(self.script.cues)
        PyMem_Free(self.script.temporary_sizes)
        if self.engine is not None and not loader.is_forked:
            destroy_encoder(&self.encoder)


cdef bytes key_of(Heap* heap, const Pass* current):
    """Name the device memory in each slot. A name is never reused, as a mapping's address may be.

    Plain host memory needs no name, since no command that touches it is recorded.
    """
    cdef bytes key = PyBytes_FromStringAndSize(NULL, current.slot_count * sizeof(uint64_t))
    cdef uint64_t* names = <uint64_t*>PyBytes_AS_STRING(key)
    cdef Place place
    cdef int64_t slot
    for slot in range(current.slot_count):
        place = locate(heap, current.slots[slot])
        names[slot] = 0 if place.chunk == NULL else place.chunk.identity + offset_of(place)
    return key


cdef object find_recording(Engine engine, Program program, Pass* current):
    cdef bytes key = key_of(&engine.heap.heap, current)
    cdef Recording recording
    cdef dict known
    with cython.critical_section(program):
        if program.lowered is None:
            program.lowered = {}
        known = program.lowered
        recording = known.pop(key, None)
        if recording is not None:
            known[key] = recording  # now the most recently used
    if recording is None:
        recording = record(engine, program, current)
        with cython.critical_section(program):
            known[key] = recording
            _evicted = known.pop(next(iter(known))) if len(known) > MOST_RECORDINGS else None
    current.lowered = &recording.script
    return recording


cdef Recording record(Engine engine, Program program, const Pass* current):
    cdef Recording recording = Recording(engine)
    cdef Planned planned = program.plan(False)
    cdef const uint64_t* slots = current.slots
    if program.has_temporaries:
        slots = NULL  # all other slots have been replaced with their bindings
    cdef int64_t index
    for index in range(current.count if program.has_kernels else 0):
        if current.commands[index].kind == DISPATCH:
            require_valid_dispatch(&engine.heap.heap, current.commands + index, slots)
    if program.has_temporaries:
        recording.script.temporary_sizes = measure_temporaries(program)
        return recording
    recording.script.cues = <Cue*>PyMem_Calloc(current.count, sizeof(Cue))
    if recording.script.cues == NULL:
        raise MemoryError()
    cdef Stream stream
    memset(&stream, 0, sizeof(stream))
    stream.toolkit, stream.encoder = recording.encoder.toolkit, &recording.encoder
    cdef VkResult result
    with nogil:
        result = enter_driver() or write_script(&stream, &recording.script, current, &planned.plan)
        leave_driver()
    check(result, "record a command buffer")
    return recording


cdef int64_t* measure_temporaries(Program program) except NULL:
    cdef int64_t* sizes = <int64_t*>PyMem_Calloc(len(program.slots), sizeof(int64_t))
    cdef Slot slot
    if sizes == NULL:
        raise MemoryError()
    for slot in program.slots:
        if slot.name is None:
            sizes[slot.index] = slot.size
    return sizes


cdef bint needs_host(const Command* command) noexcept nogil:
    """Whether it does so even with every operand on the device."""
    cdef const Operation* operation = <Operation*>command.detail
    cdef const Dispatch* dispatch
    if command.kind == DISPATCH:
        dispatch = dispatch_of(operation)
        return dispatch.indirect or dispatch.scalar_count
    if command.kind == BLOCKS:
        return (regions_of(operation)[FIRST_INDEX_REGION].access
                or regions_of(operation)[FIRST_INDEX_REGION + 1].access)
    return command.detail_size > MOST_EMBEDDED


cdef bint needs_scratch(const Command* command, const Access* accesses, int count) noexcept nogil:
    cdef int one, other
    for one in range(count):
        for other in range(one):
            if conflict(accesses + one, accesses + other):
                return True
    if command.kind == DISPATCH:
        for one in range(dispatch_of(<Operation*>command.detail).binding_count):
            if needs_of(dispatch_of(<Operation*>command.detail))[one].gather:
                return True
    return False


cdef bint is_recordable(Heap* heap, const Pass* current, const Command* command) noexcept nogil:
    if needs_host(command):
        return False
    cdef Access[MOST_REGIONS] accesses
    cdef int index, count = list_accesses(command, accesses)
    cdef uint64_t size
    for index in range(count):
        size = accesses[index].end - accesses[index].start
        accesses[index].start = resolve(accesses[index].start, current.slots)
        accesses[index].end = accesses[index].start + size
        if locate(heap, accesses[index].start).chunk == NULL:
            return False
    # A recording would keep a large temporary for as long as it lives.
    return command.length <= MOST_EMBEDDED or not needs_scratch(command, accesses, count)


cdef int64_t add_level(Heap* heap, Script* script, const Pass* current, const Plan* plan,
                       int64_t level) noexcept nogil:
    """Append a level's cues, the recordable ones first, and return where those end."""
    cdef int64_t first = script.count, end = first, step, index
    for step in range(plan.level_starts[level], plan.level_starts[level + 1]):
        index = plan.steps[step].first
        script.cues[script.count].index = index
        if is_recordable(heap, current, current.commands + index):
            script.cues[script.count].index = script.cues[end].index
            script.cues[end].index = index
            end += 1
        script.count += 1
    if script.count > first:
        script.cues[first].starts_level = True
    return end


cdef VkResult write_script(Stream* stream, Script* script, const Pass* current,
                           const Plan* plan) noexcept nogil:
    cdef int64_t level, at, first, end, segment = 0, levels = 0, cost = 0
    cdef const Command* command
    cdef VkResult result = VK_SUCCESS
    for level in range(plan.level_count):
        first = script.count
        end = add_level(stream.toolkit.heap, script, current, plan, level)
        for at in range(first, end):
            command = current.commands + script.cues[at].index
            result = result or perform(stream, current, command)
            cost += command.length
        levels += 1
        if (end < script.count or level + 1 == plan.level_count or levels == MOST_SEGMENT_LEVELS
                or cost >= MOST_SEGMENT_COST):
            if end > segment:
                result = result or end_commands(stream.encoder, &script.cues[segment].segment)
                script.cues[segment].covered = end - segment
            segment, levels, cost = script.count, 0, 0
        result = result or barrier(stream)
        if result:
            break
    return result
