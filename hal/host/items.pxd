# Runs an elementwise command over a range of its items, on the calling thread.
from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport Command, Operation
from hal.core.routine cimport MOST_OPERANDS
from hal.core.run cimport Pass, Run
from hal.native.kernel cimport MESSAGE_SIZE, Call
from hal.native.sync cimport Atomic, load_relaxed, or_seq
from hal.native.vector cimport LINE


# In a pass's slots, marks a temporary that lives at an offset in each thread's scratch. No host
# command has a device's address.
cdef extern from *:
    const uint64_t IN_TILE "(1ULL << 63)"


# What one thread needs while it works on one chunk.
cdef struct Hand:
    Run* run
    const Pass* current
    const uint64_t* slots
    char* scratch
    void* thread_state  # NULL until the first ufunc
    int clear_flags  # floating-point flags that are known not to be raised
    int flags  # the watched ones that the latest apply_to_items raised
    Call call
    char* bindings[MOST_OPERANDS]  # set for each call, since a loop may move them along
    int64_t steps[MOST_OPERANDS]  # where they are not the command's own
    char message[MESSAGE_SIZE]


cdef void open_hand(Hand* hand, Run* run, const Pass* current) noexcept nogil
# Both work on items [begin, begin + count), and return 0, or not 0 once they have failed the
# command or been interrupted. `operation` is the command's, or one that stands in for it. If
# `outbox` is not NULL, the last output may be made there and streamed to memory.
cdef int apply_to_items(Hand* hand, const Command* command, const Operation* operation,
                        int64_t begin, int64_t count, char* outbox) noexcept nogil
cdef int transfer_items(Hand* hand, const Command* command, int64_t items, int64_t begin,
                        int64_t count) noexcept nogil


cdef inline void pool_flags(Atomic* pooled, int flags) noexcept nogil:
    """Add to the flags of a whole command, which are read once all threads have left it."""
    if flags & ~load_relaxed(pooled):
        or_seq(pooled, flags)


cdef inline char* first_line(char* space) noexcept nogil:
    """Align a buffer that has a LINE to spare."""
    return space + -<uint64_t>space % LINE


cdef inline void open_call(Call* call, char** bindings, char* message) noexcept nogil:
    """Set all of an elementwise call but its count, steps and state. memset would be slower."""
    call.begin[0] = call.begin[1] = call.begin[2] = 0
    call.end[1] = call.end[2] = 1
    call.bindings = <void**>bindings
    call.sizes = call.geometry = NULL
    call.constants = NULL
    call.grid = NULL
    call.message = message
    message[0] = 0
