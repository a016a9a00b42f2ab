"""The host's command processor: hands each command to the loop that runs it."""
from libc.stdint cimport uint64_t

from hal.core.brief cimport run_in_place
from hal.core.command cimport (
    APPLY, BARRIER, BLOCKS, DISPATCH, FILL, name_of, NOTHING, resolve, STRIDED, UPDATE,
)
from hal.host.dispatch cimport execute_dispatch, proved_tiny
from hal.host.elementwise cimport execute_apply
from hal.host.transfers cimport execute_blocks, execute_strided
from hal.native.sync cimport load_relaxed
from hal.runtime.context cimport is_interrupted
from hal.runtime.trace cimport close_span, is_tracing, open_span, Span
from hal.runtime.transfer cimport parallel_fill, parallel_move
from hal.runtime.tuning cimport (
    BRIEF_COST, BYTES_PER_NANOSECOND, CHUNK_COST, COMMAND_COST, share_cost, TINY_NANOSECONDS,
)


cdef int execute_untraced(Run* run, const Pass* current, const Command* command) noexcept nogil:
    if command.kind == DISPATCH:
        return execute_dispatch(run, current, command)
    if command.kind == APPLY:
        return execute_apply(run, current, command)
    if command.kind == STRIDED:
        return execute_strided(run, current, command)
    if command.kind == BLOCKS:
        return execute_blocks(run, current, command)
    if command.kind > FILL or command.length == 0:
        return 0
    cdef char* dst = <char*>resolve(command.dst, current.slots)
    if command.kind == FILL:
        return parallel_fill(&run.context, dst, command.length, <char*>command.detail,
                             command.detail_size)
    return parallel_move(&run.context, dst, <char*>command.detail if command.kind == UPDATE
                         else <char*>resolve(command.src, current.slots), command.length)


cdef int execute_command(Run* run, const Pass* current, const Command* command) noexcept nogil:
    cdef Span span
    cdef int status
    if not is_tracing() or command.kind == BARRIER or command.kind == NOTHING:
        return execute_untraced(run, current, command)
    open_span(&span, name_of(command))
    status = execute_untraced(run, current, command)
    close_span(&span, command.length)
    return status


cdef int execute_in_order(Run* run, const Pass* current, int64_t first, int64_t end) noexcept nogil:
    cdef const Command* command = current.commands + first
    cdef const Command* last = current.commands + end
    cdef const uint64_t* slots = current.slots
    cdef int64_t longest = -1 if is_tracing() else min(share_cost(), <int64_t>BRIEF_COST)
    cdef int64_t until_check = 0
    while command < last:
        if until_check <= 0:
            if (is_interrupted(&run.context)
                    or command - current.commands > load_relaxed(&run.failed_at)):
                return 1
            until_check = CHUNK_COST
        if command.kind <= FILL and command.length <= longest:
            run_in_place(command, resolve(command.dst, slots), resolve(command.src, slots))
            until_check -= command.length + COMMAND_COST
        elif execute_command(run, current, command):
            return 1
        elif proved_tiny(command):
            until_check -= TINY_NANOSECONDS * BYTES_PER_NANOSECOND
        else:
            until_check = 0
        command += 1
    return 0
