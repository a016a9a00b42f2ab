from libc.stdint cimport int64_t

from hal.core.command cimport Command
from hal.core.run cimport Pass, Run


# Both return 0, or not 0 if a command failed or the run was interrupted.
cdef int execute_command(Run* run, const Pass* current, const Command* command) noexcept nogil
# Runs commands [first, end), stopping short of any that follows a failed one.
cdef int execute_in_order(Run* run, const Pass* current, int64_t first, int64_t end) noexcept nogil
