from libc.stdint cimport int64_t, uint64_t


cdef extern from "sync.h" nogil:
    ctypedef struct Atomic "hal_atomic":
        pass
    ctypedef struct LineGap "hal_line_gap":
        pass

    int64_t load_relaxed "hal_load_relaxed"(const Atomic*)
    int64_t load_acquire "hal_load_acquire"(const Atomic*)
    int64_t load_seq "hal_load_seq"(const Atomic*)
    void store_relaxed "hal_store_relaxed"(Atomic*, int64_t)
    void store_release "hal_store_release"(Atomic*, int64_t)
    void store_seq "hal_store_seq"(Atomic*, int64_t)
    # These return the value before the change.
    int64_t add_relaxed "hal_add_relaxed"(Atomic*, int64_t)
    int64_t add_seq "hal_add_seq"(Atomic*, int64_t)
    int64_t or_seq "hal_or_seq"(Atomic*, int64_t)
    int64_t and_seq "hal_and_seq"(Atomic*, int64_t)
    int64_t swap_seq "hal_swap_seq"(Atomic*, int64_t)
    bint replace_seq "hal_replace_seq"(Atomic*, int64_t expected, int64_t desired)

    # May return early. A negative time is for ever.
    void sleep_while "hal_sleep_while"(Atomic*, int64_t expected, int64_t nanoseconds)
    void wake "hal_wake"(Atomic*, int count)
    void relax "hal_relax"()
    int64_t now "hal_now"()  # the clock of time.monotonic_ns
    int64_t coarse_now "hal_coarse_now"()  # far cheaper, and moves only every few milliseconds

    int start_thread "hal_start_thread"(void* (*main)(void*) noexcept nogil, void* argument)
    void name_thread "hal_name_thread"(const char*)
    uint64_t this_thread "hal_this_thread"()
    int64_t thread_number "hal_thread_number"()  # as threading.get_native_id
    int lowest_bit "__builtin_ctzll"(uint64_t)
    int pthread_atfork(void (*prepare)() noexcept nogil, void (*parent)() noexcept nogil,
                       void (*child)() noexcept nogil)
    int sched_yield()


cdef inline uint64_t scatter(uint64_t key) noexcept nogil:
    """Return 6 well-mixed bits of a pointer or thread, to pick one of 64 stripes."""
    return (key * 0x9E3779B97F4A7C15ULL) >> 58
