from libc.stdint cimport int64_t, uint64_t

from hal.native.sync cimport Atomic
from hal.runtime.context cimport Body, Condition, Context
from hal.runtime.inboxes cimport Task


cdef enum:
    MOST_THREADS = 1024

cdef struct Pool


# What a unit of some work took when it last ran, in picoseconds; 0 until then. Relaxed.
cdef struct Meter:
    Atomic picoseconds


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
cdef bint is_pool_thread() noexcept nogil
cdef void pool_push(Pool* pool, Task* task, uint64_t source) noexcept nogil
cdef bint pool_help(Pool* pool, Condition done, void* argument, int64_t deadline) noexcept nogil

# Both run `body` over [0, count) on the caller and as many threads as the work pays for. They may
# be nested. They return 0, or not 0 if a body or an interrupt left units undone.
# `cost` is that of all units, and each must be short: waiting threads help.
cdef int parallel_for(Context* context, Body body, void* argument, int64_t count,
                      int64_t cost) noexcept nogil
# For units of unknown or uneven cost: sizes its chunks by the clock and updates `meter`.
# `bounded` promises that no single unit takes long.
cdef int measured_for(Context* context, Body body, void* argument, int64_t count, Meter* meter,
                      bint bounded) noexcept nogil


cdef inline int threads_of(const Context* context) noexcept nogil:
    return pool_width(<Pool*>context.pool)
