from hal.core.command cimport Command
from hal.core.run cimport Pass, Run


# Not 0 if it failed or was interrupted.
cdef int execute_dispatch(Run* run, const Pass* current, const Command* command) noexcept nogil
