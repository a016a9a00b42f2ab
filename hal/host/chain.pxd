from libc.stdint cimport int64_t

from hal.core.plan cimport Chain
from hal.core.run cimport Pass, Run


# Returns 0, or not 0 if a link failed or the run was interrupted.
cdef int execute_chain(Run* run, const Pass* current, Chain* chain, int64_t cost) noexcept nogil
