from hal.core.command cimport Command
from hal.core.run cimport Pass, Run


cdef int execute_apply(Run* run, const Pass* current, const Command* command) noexcept nogil
