"""Validates barriers. Whatever its masks, a barrier orders everything on each side of it."""
cimport numpy as cnp

from hal.core.bits cimport ANY_USAGE
from hal.core.checks cimport resolve_length, to_flags, to_length, to_size
from hal.core.command cimport BARRIER
from hal.core.operand cimport describe, Operand

from hal.core.flags import AccessScope, ExecutionStage

cnp.import_array()


cdef int check_stage(object stage, const char* name) except -1:
    if stage is None:
        raise TypeError(f"{name.decode()} must be a hal.ExecutionStage, not None")
    return to_flags(stage, ExecutionStage, name, 0)


cdef tuple check_scopes(object barrier, int fewest, int most, str form):
    """Check the two scopes that a barrier begins with, and return the rest of it."""
    if not isinstance(barrier, (tuple, list)) or not fewest <= len(barrier) <= most or (
            barrier[0] is None or barrier[1] is None):
        raise TypeError(f"{form}, not {barrier!r}")
    to_flags(barrier[0], AccessScope, "source_scope", 0)
    to_flags(barrier[1], AccessScope, "target_scope", 0)
    return tuple(barrier[2:])


cdef int draft_barrier(Draft* draft, object source_stage, object target_stage,
                       object memory_barriers, object buffer_barriers) except -1:
    cdef Operand operand
    check_stage(source_stage, "source_stage")
    check_stage(target_stage, "target_stage")
    for barrier in memory_barriers:
        check_scopes(barrier, 2, 2, "a memory barrier is (source_scope, target_scope)")
    for barrier in buffer_barriers:
        rest = check_scopes(barrier, 3, 5, "a buffer barrier is "
                            "(source_scope, target_scope, buffer[, offset[, length]])")
        buffer, offset, length = rest + (0, None)[len(rest) - 1:]
        describe(draft, &operand, buffer, "buffer", 0, ANY_USAGE)
        resolve_length(operand.size, to_size(offset, "offset"), to_length(length, "length"),
                       "offset")
    draft.command.kind = BARRIER
    draft.command.length = 0
    return 0
