"""Gives a user's function the blocked signals of the thread that queued it.

hal's threads start with nearly all signals blocked. A process that such a function starts would
inherit that, and ignore Ctrl-C and `terminate`.
"""
from libc.string cimport memcpy


cdef extern from "<signal.h>" nogil:
    ctypedef struct sigset_t:
        pass
    enum: SIG_SETMASK
    int pthread_sigmask(int how, const sigset_t* wanted, sigset_t* before)
    int sigemptyset(sigset_t*)

cdef extern from *:
    """static _Thread_local uint64_t mask_here = UINT64_MAX;"""
    uint64_t mask_here  # the last that was adopted


cdef uint64_t current_signal_mask() noexcept nogil:
    cdef sigset_t signals
    cdef uint64_t mask
    pthread_sigmask(SIG_SETMASK, NULL, &signals)
    memcpy(&mask, &signals, sizeof(mask))  # Linux has 64 signals
    return mask


cdef void adopt_signal_mask(uint64_t mask) noexcept nogil:
    global mask_here
    cdef sigset_t signals
    if mask != mask_here:
        mask_here = mask
        sigemptyset(&signals)
        memcpy(&signals, &mask, sizeof(mask))
        pthread_sigmask(SIG_SETMASK, &signals, NULL)
