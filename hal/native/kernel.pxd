from libc.stdint cimport int64_t
from libc.stdio cimport snprintf


cdef extern from "hal_kernel.h" nogil:
    enum:
        MESSAGE_SIZE "HAL_MESSAGE_SIZE"
        INDEX_STATUS "HAL_BAD_INDEX"

    ctypedef struct Grid "hal_grid":
        int64_t offset[3]
        int64_t size[3]
        int64_t workgroup[3]

    ctypedef struct Call "hal_call":
        int64_t begin[3]
        int64_t end[3]
        void** bindings
        const int64_t* steps
        const int64_t* sizes
        const void* constants
        const void* state
        char* message
        const Grid* grid
        const int64_t* geometry

    ctypedef int (*KernelFunction "hal_kernel_function")(const Call* call) noexcept


cdef inline char* explain_status(char* message, int status) noexcept nogil:
    """Return the message of a call that failed, made whole, and written here if it left none."""
    message[MESSAGE_SIZE - 1] = 0
    if message[0] == 0:
        snprintf(message, MESSAGE_SIZE, "the kernel returned %d", status)
    return message
