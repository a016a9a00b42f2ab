from hal.core.command cimport Command
from hal.core.run cimport Pass, Run


# Not 0 if the command failed or was interrupted.
cdef int execute_strided(Run* run, const Pass* current, const Command* command) noexcept nogil
cdef int execute_blocks(Run* run, const Pass* current, const Command* command) noexcept nogil
