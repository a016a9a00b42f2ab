# Flat host transfers that cost less than setting up a run would.
from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport Command, COPY, FILL, UPDATE
from hal.runtime.trace cimport is_tracing
from hal.runtime.transfer cimport fill_bytes, move_bytes
from hal.runtime.tuning cimport BRIEF_COST, share_cost


cdef inline bint is_brief(int64_t cost) noexcept nogil:
    return cost <= BRIEF_COST and cost <= share_cost()


cdef inline bint runs_in_place(const Command* command) noexcept nogil:
    return command.kind <= FILL and is_brief(command.length) and not is_tracing()


cdef inline void run_in_place(const Command* command, uint64_t dst, uint64_t src) noexcept nogil:
    """Run a COPY, UPDATE or FILL on this thread, given its resolved addresses."""
    if command.kind == COPY:
        move_bytes(<char*>dst, <char*>src, command.length)
    elif command.kind == UPDATE:
        move_bytes(<char*>dst, <char*>command.detail, command.length)
    elif command.length:
        fill_bytes(<char*>dst, command.length, <char*>command.detail, command.detail_size)
