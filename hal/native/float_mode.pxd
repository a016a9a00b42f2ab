from libc.stdint cimport uint64_t


cdef extern from "float_mode.h" nogil:
    const uint64_t FLUSH_BITS "HAL_FLUSH_BITS"
    uint64_t float_mode "hal_float_mode"()
    void set_float_mode "hal_set_float_mode"(uint64_t)


cdef inline uint64_t swap_float_mode(uint64_t mode) noexcept nogil:
    """Give this thread a mode, and return the one that it had. Setting costs more than reading."""
    cdef uint64_t before = float_mode()
    if before != mode:
        set_float_mode(mode)
    return before
