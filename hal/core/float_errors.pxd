cimport cython
from cpython.object cimport PyObject

from hal.core.command cimport Command
from hal.core.loop cimport Loop
from hal.core.run cimport Pass, Run


# What one np.errstate asks of one loop, in flags of fenv.h.
cdef struct FloatCheck:
    PyObject* policy  # NULL if nothing is checked
    int watched  # those that are not ignored; or all, since a callback is told of all
    int fatal  # those that raise
    bint counts  # a callback or a log hears of each execution, where one warning does for a run
    bint covers_loop  # and not only hal's casts


# Called with flags, it reports those that come before the first fatal one.
@cython.final
cdef class Policy:
    cdef object errstate  # NumPy's own record of it, compared by identity
    cdef bytes name
    cdef dict settings
    cdef FloatCheck check


cdef Policy current_policy(Loop loop)
# Warns, calls or raises now, as the calling thread's np.errstate asks.
cdef int report_flags_now(const char* name, int flags) except -1
# Reports all that one execution of a command raised. Returns 1 if that failed the command.
cdef int report_flags(Run* run, const Pass* current, const Command* command,
                      const FloatCheck* check, int flags) noexcept nogil
