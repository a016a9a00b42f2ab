"""Runs before a driver's exit handlers, which tear it down whoever is still using it.

NVIDIA's crash a daemon thread that is inside the driver. In a forked child they crash too, after
stopping the parent's devices for good.
"""
from cpython.pylifecycle cimport Py_AtExit
from libc.stdint cimport int64_t, intptr_t
from libc.stdio cimport fflush
from posix.dlfcn cimport dlsym
from posix.unistd cimport _exit, getpid

from hal.native.sync cimport Atomic, add_seq, load_seq, now, sleep_while, store_seq, wake
from hal.vulkan.api cimport VK_ERROR_DEVICE_LOST, VK_SUCCESS, VkResult
from hal.vulkan.tuning cimport EXIT_NANOSECONDS


cdef extern from "dlfcn.h":
    void* RTLD_DEFAULT

ctypedef void (*Handler)(int status, void* argument) noexcept nogil
ctypedef int (*OnExit)(Handler handler, void* argument) noexcept nogil

# Sequentially consistent: either the exit sees an entry, or the entrant sees `is_closed`.
cdef Atomic entries
cdef Atomic is_closed
cdef int importing_process = getpid()


cdef VkResult enter_driver() noexcept nogil:
    add_seq(&entries, 1)
    return VK_ERROR_DEVICE_LOST if is_exit_waiting() else VK_SUCCESS


cdef void leave_driver() noexcept nogil:
    add_seq(&entries, -1)
    if is_exit_waiting():
        wake(&entries, 1)


cdef bint is_exit_waiting() noexcept nogil:
    return load_seq(&is_closed)


cdef bint close_driver() noexcept nogil:
    """Return whether everyone has left in time."""
    cdef int64_t inside, deadline = now() + EXIT_NANOSECONDS
    store_seq(&is_closed, True)
    while True:
        inside = load_seq(&entries)
        if inside == 0 or now() >= deadline:
            return inside == 0
        sleep_while(&entries, inside, max(deadline - now(), 0))


cdef void handle_exit(int status, void* owner) noexcept nogil:
    if getpid() != <intptr_t>owner or not close_driver():
        fflush(NULL)
        _exit(status)


cdef void precede_exit_handlers() noexcept nogil:
    cdef OnExit on_exit = <OnExit>dlsym(RTLD_DEFAULT, "on_exit")  # musl has none
    if on_exit != NULL:
        on_exit(handle_exit, <void*><intptr_t>getpid())


cdef void handle_finalization() noexcept nogil:
    """A driver or layer may register a handler at any call, which would run before ours."""
    if getpid() == importing_process:
        close_driver()


Py_AtExit(handle_finalization)
