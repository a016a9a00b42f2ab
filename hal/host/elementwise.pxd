from hal.core.command cimport Command
from hal.core.run cimport Pass, Run


# Returns 0, or not 0 if the command failed or was interrupted.
cdef int execute_apply(Run* run, const Pass* current, const Command* command) noexcept nogil
