"""Lets Ctrl-C reach the threads that work on a run."""
from hal.native.sync cimport coarse_now, load_relaxed, store_relaxed, this_thread
from hal.runtime.tuning cimport POLL_NANOSECONDS


cdef bint is_interrupted(Context* context) noexcept nogil:
    if context.poll != NULL and context.poller == this_thread():
        if context.next_poll == 0:
            context.next_poll = coarse_now() + POLL_NANOSECONDS
        elif coarse_now() >= context.next_poll and not load_relaxed(&context.interrupted):
            if context.poll(context):
                store_relaxed(&context.interrupted, 1)
            context.next_poll = coarse_now() + POLL_NANOSECONDS
    return load_relaxed(&context.interrupted)
