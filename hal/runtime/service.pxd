from libc.stdint cimport int64_t


cdef struct Strand


# Something to do with the GIL, off the pool. The poster keeps it valid until `dispose` is called.
cdef struct Chore:
    Chore* next
    Strand* strand  # or NULL
    void (*run)(Chore*) noexcept  # may block for ever
    void (*dispose)(Chore*) noexcept  # or NULL; the strand is not used after it


# Chores that start in order, `width` at a time. The service's lock guards all but `width`.
cdef struct Strand:
    int width
    int running
    int64_t generation  # that of the process in which `running` was counted
    Chore* first
    Chore* last

cdef void post(Chore* chore) noexcept nogil
# Runs the one deferred chore after `delay`, unless it is due already.
cdef void defer(Chore* chore, int64_t delay) noexcept nogil
# Keeps a thread for a chore that is to be posted later, when there may be no way to start one or to
# say so. Returns what `cancel_reservation` takes, or 0 if no thread can start.
cdef int64_t reserve_thread() noexcept nogil
cdef void cancel_reservation(int64_t reservation) noexcept nogil  # 0 is ignored
# Tries again to start a thread for chores that have none. Returns whether all have one now.
cdef bint retry_staffing() noexcept nogil
# Returns how many chores are running or about to, and stores how many have ever started.
cdef int count_active_chores(int64_t* started) noexcept nogil
# A chore adds 1 as it begins to wait inside hal, and -1 afterwards.
cdef void add_blocked_chores(int change) noexcept nogil
# Whether any of the active chores is not in such a wait.
cdef bint has_unblocked_chores(int64_t* started) noexcept nogil
cdef bint has_chores() noexcept nogil  # posted or running
cdef bint is_service_thread() noexcept nogil
