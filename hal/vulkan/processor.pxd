from libc.stdint cimport int64_t

from hal.core.command cimport Command
from hal.core.run cimport Pass, Run
from hal.vulkan.api cimport VkCommandBuffer, VkResult
from hal.vulkan.stream cimport Stream


# One command of a pass, in the order of its plan.
cdef struct Cue:
    int64_t index
    bint starts_level
    VkCommandBuffer segment  # if not NULL, it does this cue and the rest of `covered`
    int64_t covered


# What `Pass.lowered` points to, unless it is NULL and the commands run one by one.
cdef struct Script:
    Cue* cues  # NULL where there are temporaries, which have no address until the pass runs
    int64_t count
    int64_t* temporary_sizes  # then their bytes, by slot; 0 for any other slot


# Adds a command to a stream. A fault of the command itself goes to the run and is no error here.
cdef VkResult perform(Stream* stream, const Pass* current, const Command* command) noexcept nogil
# Runs all of `stream.run`, and leaves the stream settled.
cdef void process(Stream* stream) noexcept nogil
cdef void fail_run(Run* run, const Pass* current, int64_t index, VkResult result) noexcept nogil
