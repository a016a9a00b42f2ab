from hal.core.command cimport DISPATCH, Command, Operation
from hal.core.dispatch cimport dispatch_of
from hal.core.run cimport Pass, Run
from hal.native.sync cimport load_relaxed


# Not 0 if it failed or was interrupted.
cdef int execute_dispatch(Run* run, const Pass* current, const Command* command) noexcept nogil


cdef inline bint proved_tiny(const Command* command) noexcept nogil:
    """Whether this is a dispatch that lately took less than TINY_NANOSECONDS."""
    return (command.kind == DISPATCH
            and load_relaxed(&dispatch_of(<Operation*>command.detail).credit) != 0)
