from libc.stdint cimport int64_t, uint64_t

from hal.native.sync cimport Atomic


cdef enum:
    MOST_THREADS = 1024

cdef struct Pool


# Shared by every thread that works on one run.
cdef struct Context:
    Pool* pool
    Atomic interrupted  # relaxed; once set, no chunk starts
    # If not NULL, the thread `poller` calls it now and then; true interrupts the run.
    bint (*poll)(Context*) noexcept nogil
    uint64_t poller
    int64_t next_poll  # only the poller touches it


# What a unit of some work took when it last ran, in picoseconds; 0 until then. Relaxed.
cdef struct Meter:
    Atomic picoseconds


# Work that one thread starts and sees through. The pusher owns it until `run` is called.
cdef struct Task:
    Task* next
    # May return another task of the same pool, to be run next.
    Task* (*run)(Task*) noexcept nogil
    bint brief  # a waiting thread may run it


# Does units [begin, end). Anything but 0 stops the loop that called it.
ctypedef int (*Body)(void* argument, int64_t begin, int64_t end) noexcept nogil
ctypedef bint (*Condition)(void* argument) noexcept nogil

# Keeps loops on the caller. Whoever holds the GIL needs it: a foreign loop on a worker may want the
# GIL too.
cdef Pool* no_helpers

cdef Pool* pool_new(int width) noexcept nogil  # NULL without memory; starts no thread
# Ends its threads; loops then run on the caller. Waits a while, and returns whether all have gone.
cdef bint pool_stop(Pool* pool, int64_t patience) noexcept nogil
cdef void pool_release(Pool* pool) noexcept nogil  # the owner's last use; stops without waiting
cdef void pool_hold(Pool* pool) noexcept nogil  # keeps its memory, not its threads
cdef void pool_let_go(Pool* pool) noexcept nogil
cdef int pool_width(const Pool* pool) noexcept nogil
cdef void pool_resize(Pool* pool, int width) noexcept nogil
cdef bint pool_can_run_tasks(Pool* pool) noexcept nogil  # starts the first thread if need be
cdef void pool_push(Pool* pool, Task* task, uint64_t source) noexcept nogil
cdef bint pool_help(Pool* pool, Condition done, void* argument, int64_t deadline) noexcept nogil

# Polls if that is due. Long serial loops call it between steps; parallel loops do so themselves.
cdef bint is_interrupted(Context* context) noexcept nogil

# Both run `body` over [0, count) on the caller and as many threads as the work pays for. They may
# be nested. They return 0, or not 0 if a body or an interrupt left units undone.
# `cost` is that of all units, and each must be short: waiting threads help.
cdef int parallel_for(Context* context, Body body, void* argument, int64_t count,
                      int64_t cost) noexcept nogil
# For units of unknown or uneven cost: sizes its chunks by the clock and updates `meter`.
# `bounded` promises that no single unit takes long.
cdef int measured_for(Context* context, Body body, void* argument, int64_t count, Meter* meter,
                      bint bounded) noexcept nogil
