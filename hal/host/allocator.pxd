from libc.stdint cimport int64_t

from hal.host.memory cimport Block
from hal.host.shared cimport SharedBlock


# Zeroes the first `size` bytes unless they are zero already. `device` may be None for the host's.
cdef int zero_block(Block* block, int64_t size, int64_t alignment, object device) except -1
cdef SharedBlock acquire_shared(int64_t size)
