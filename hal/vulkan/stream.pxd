# The way that one run takes to the device. Work gathers in a frame, which is submitted when it is
# full; the host then fills the next while the device works. One thread has a stream at a time.
#
# A function that takes a stream may move on to another frame, unless it says otherwise. Memory from
# `stream.encoder` must be used before such a call; scratch lasts to the end of the command.
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hal.core.command cimport Command
from hal.core.run cimport Pass, Run
from hal.runtime.context cimport Context
from hal.vulkan.api cimport VkCommandBuffer, VkResult, VkSemaphore
from hal.vulkan.encoder cimport Encoder, Toolkit
from hal.vulkan.heap cimport Place
from hal.vulkan.tuning cimport FRAME_COUNT
from hal.vulkan.vector cimport Vector


cdef enum:
    STOPPED = 1  # as a VkResult: the run already knows why


# A copy between host memory and staging, which the host makes around a submission.
cdef struct HostMove:
    char* dst
    const char* src
    int64_t size  # of one item
    int64_t level  # moves of one level are independent
    int ndim  # not 0 if dst is strided
    const int64_t* layout  # then its shape, followed by its strides


cdef struct Verdict:  # as in memory.glsl
    uint64_t value
    uint32_t position
    uint32_t detail

# Fails the command, for a verdict that is not PASSED.
ctypedef void (*Report)(Run* run, const Pass* current, const Command* command,
                        Verdict verdict) noexcept nogil


cdef struct Frame:
    Encoder encoder
    Vector batch  # of VkCommandBuffer
    Vector uploads  # of HostMove
    Vector downloads
    Vector checks
    int64_t load  # the bytes of staging and scratch that it holds
    bint is_submitted
    uint64_t done_at  # on the timeline


cdef struct Stream:
    Stream* next  # among idle ones
    const Toolkit* toolkit
    Encoder* encoder  # the current frame's, or that of a recording, whose stream has no frames
    Run* run  # NULL in a recording
    Place scratch  # the list of what the current command has asked for
    int64_t scratch_size
    int64_t level
    Context staging  # never interrupted: a part of a piece would send stale bytes on
    VkSemaphore timeline
    uint64_t submitted
    uint64_t completed  # as far as the host has seen
    Frame frames[FRAME_COUNT]
    int current
    int64_t batch_limit  # of command buffers in a frame
    int64_t advanced_at
    # Since the stream last settled:
    bint has_work
    bint has_checks
    uint64_t downloads_start
    uint64_t downloads_end


cdef VkResult create_stream(const Toolkit* toolkit, Stream** stream) noexcept nogil
cdef void destroy_stream(Stream* stream) noexcept nogil  # settled
# Submits what has gathered and waits for all of it. Even if it fails, nothing is left pending.
cdef VkResult settle(Stream* stream) noexcept nogil
cdef VkResult advance(Stream* stream) noexcept nogil
cdef VkResult make_room(Stream* stream) noexcept nogil  # advances if the frame is full
cdef VkResult enqueue(Stream* stream, VkCommandBuffer commands) noexcept nogil
# Later work follows earlier work. It stays in the current frame.
cdef VkResult barrier(Stream* stream) noexcept nogil
# The same between commands. Afterwards the run knows of any earlier failure.
cdef VkResult next_level(Stream* stream) noexcept nogil
cdef VkResult next_pass(Stream* stream) noexcept nogil
# Waits if these host bytes have yet to be downloaded.
cdef VkResult await_host_bytes(Stream* stream, uint64_t start, uint64_t end) noexcept nogil

cdef VkResult take_scratch(Stream* stream, int64_t size, Place* place) noexcept nogil
cdef void end_command(Stream* stream) noexcept nogil

# These stay in the current frame. A download writes the host bytes [start, end).
cdef VkResult defer_upload(Stream* stream, Place staging, const char* src,
                           int64_t size) noexcept nogil
cdef VkResult defer_download(Stream* stream, HostMove move, uint64_t start,
                             uint64_t end) noexcept nogil
cdef VkResult add_check(Stream* stream, const Pass* current, const Command* command, Report report,
                        uint64_t* verdict_address) noexcept nogil


cdef inline void add_load(Stream* stream, int64_t size) noexcept nogil:
    stream.frames[stream.current].load += size
