from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef enum:
    LINE = 64
    LANE = 16
    MOST_SHUFFLE_INPUTS = 8
    NO_BYTE = 0x80  # in a mask

cdef extern from "vector.h" nogil:
    ctypedef struct Lane "hal_lane":
        pass

    # Only all_below and repeat_line are never NULL. Where `count` counts lines, `dst` is aligned.
    ctypedef struct VectorPath "hal_vector_path":
        const char* name
        # `limit` is below 2**63.
        bint (*all_below)(const uint64_t* indices, int64_t count, uint64_t limit) noexcept nogil
        void (*copy_lines)(char* dst, const char* src, int64_t count) noexcept nogil
        void (*repeat_line)(char* dst, const char* line, int64_t count) noexcept nogil
        # Quicker outside the core's own cache. The line must repeat every 8 bytes.
        void (*repeat_far)(char* dst, const char* line, int64_t count) noexcept nogil
        # These three pass by the cache, and need end_streaming before another thread may look.
        void (*stream_line)(char* dst, const char* line, int64_t count) noexcept nogil
        void (*stream_lines)(char* dst, const char* src, int64_t count) noexcept nogil
        void (*stream_zeros)(char* dst, int64_t count) noexcept nogil
        # dst[row][column] = src[column][row], for items of 1, 2, 4 or 8 bytes. Both extents must
        # be at least a lane.
        void (*transpose)(char* dst, int64_t dst_pitch, const char* src, int64_t src_pitch,
                          int64_t rows, int64_t columns, int64_t itemsize) noexcept nogil
        # `count` times, loads `inputs` lanes `src_pitch` apart and stores one, whose byte k is
        # byte masks[input][k] of the one input for which that is not NO_BYTE.
        void (*shuffle)(char* dst, int64_t dst_step, const char* src, int64_t src_step,
                        int64_t src_pitch, const uint8_t* masks, int inputs,
                        int64_t count) noexcept nogil

    void end_streaming "hal_end_streaming"()
    # A load that the compiler may not repeat, so that the value checked is the value used.
    uint64_t read_once "hal_read_once"(const uint64_t* address)
    void prefetch "hal_prefetch"(const void* address)  # cannot fault
