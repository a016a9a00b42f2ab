cimport cython
from cpython.object cimport PyObject

from hal.core.command cimport Command
from hal.core.draft cimport Draft
from hal.core.routine cimport Routine
from hal.core.run cimport Pass, Run


# What the thread that made a command had set, where a pool thread would have something else.
@cython.final
cdef class Settings:
    cdef dict special_errstate  # None if it is the default, or the loop does not read it
    cdef bint warns  # one thread runs the command, so that warnings name the caller's line
    cdef object context  # a contextvars.Context with warning filters of its own, or None


# What a thread had before it took on a command's settings. Owns its references.
cdef struct SavedSettings:
    PyObject* special_errstate
    PyObject* context  # the one that it entered
    const void* in_force


# Returns None, with nothing for a pool thread to do, if the calling thread has the defaults. The
# draft keeps what it returns.
cdef Settings capture_settings(Draft* draft, const Routine* routine, bint is_recorded)
# Whether this thread is known to have `settings`, where NULL stands for the defaults.
cdef bint has_settings(const PyObject* settings) noexcept nogil
# Both take the GIL for some microseconds. The first returns 1 if it failed the command; the
# second must follow it even so.
cdef int enter_settings(Run* run, const Pass* current, const Command* command,
                        const PyObject* settings, SavedSettings* saved) noexcept nogil
cdef void restore_settings(SavedSettings* saved) noexcept nogil
