from libc.stdint cimport uint64_t


cdef uint64_t current_signal_mask() noexcept nogil
cdef void adopt_signal_mask(uint64_t mask) noexcept nogil  # for hal's own threads only
