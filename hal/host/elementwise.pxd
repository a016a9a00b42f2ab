from libc.stdint cimport int64_t

from hal.core.command cimport Command
from hal.core.plan cimport Chain
from hal.core.run cimport Pass, Run


# Both return 0, or not 0 if the work failed or was interrupted.
cdef int execute_apply(Run* run, const Pass* current, const Command* command) noexcept nogil
cdef int execute_chain(Run* run, const Pass* current, Chain* chain, int64_t cost) noexcept nogil
