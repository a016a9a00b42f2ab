from hal.runtime.tuning cimport STAGED_BYTES


cdef enum:
    SCRATCH_BYTES = 3 * STAGED_BYTES

# Returns this thread's SCRATCH_BYTES, aligned to a line, or NULL without memory. Whoever is using
# them must call nothing that could use them too, such as a kernel or the pool.
cdef char* thread_scratch() noexcept nogil
