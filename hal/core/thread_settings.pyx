"""Carries the per-thread settings that loops read from a command's maker to whoever runs it.

They are scipy.special.errstate, and the warning filters of a Python that keeps those by context.
"""
import sys
from contextvars import copy_context

cimport cython
from cpython.contextvars cimport PyContext_Enter, PyContext_Exit
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

from hal.core.draft cimport keep
from hal.core.memory cimport Revocable
from hal.core.run cimport fail_command, FAILED, OUT_OF_MEMORY
from hal.runtime.interpreter cimport (
    enter_python, is_python_closed, lasting_thread_state, leave_python,
)


# The Settings that this thread has taken on; NULL for the defaults; or its own address if the
# thread's user has set something else. It is only compared.
cdef extern from *:
    """static _Thread_local const void *in_force;"""
    const void* in_force

cdef dict loaded_modules = sys.modules
cdef bint filters_are_by_context = getattr(sys.flags, "context_aware_warnings", False)
cdef dict SPECIAL_DEFAULTS = dict.fromkeys(
    ["singular", "underflow", "overflow", "slow", "loss", "no_result", "domain", "arg", "other"],
    "ignore") | {"memory": "raise"}


@cython.final
cdef class Settings:
    pass


cdef dict read_special_errstate():
    """Return this thread's scipy.special.errstate, or None if it is that of every new thread."""
    global in_force
    cdef dict errstate = loaded_modules["scipy.special"].geterr()
    if errstate == SPECIAL_DEFAULTS:
        in_force = NULL
        return None
    in_force = &in_force
    return errstate


# A recording checks its Revocables before each run, with the GIL. That is when to learn the
# errstate of the thread that runs it, which commands recorded under the default must not follow.
@cython.final
@cython.internal
cdef class ErrstateReader(Revocable):
    cdef int check(self) except -1:
        read_special_errstate()
        return 0


cdef ErrstateReader errstate_reader = ErrstateReader()


cdef object context_with_filters():
    context = copy_context()
    return context if any(["warnings" in variable.name for variable in context]) else None


cdef Settings capture_settings(Draft* draft, const Routine* routine, bint is_recorded):
    errstate = read_special_errstate() if routine.reads_special_errstate else None
    # A recording outlives the block that set the filters.
    context = context_with_filters() if filters_are_by_context and not is_recorded else None
    if is_recorded and routine.reads_special_errstate:
        keep(draft, errstate_reader)
    if errstate is None and context is None:
        return None
    cdef Settings settings = Settings.__new__(Settings)
    settings.special_errstate, settings.context = errstate, context
    settings.warns = errstate is not None and "warn" in errstate.values()
    keep(draft, settings)
    return settings


cdef bint has_settings(const PyObject* settings) noexcept nogil:
    return in_force == settings


cdef PyObject* owned(object value) noexcept:
    Py_INCREF(value)
    return <PyObject*>value


cdef int swap_in(const PyObject* settings, SavedSettings* saved) except -1:
    errstate = SPECIAL_DEFAULTS if settings == NULL else (<Settings>settings).special_errstate
    if errstate is not None:
        saved.special_errstate = owned(loaded_modules["scipy.special"].seterr(**errstate))
    if settings != NULL and (<Settings>settings).context is not None:
        context = (<Settings>settings).context.copy()  # only one thread may be in each
        PyContext_Enter(context)
        saved.context = owned(context)
    return 0


cdef void swap_out(SavedSettings* saved) noexcept:
    try:
        if saved.context != NULL:
            PyContext_Exit(<object>saved.context)
        if saved.special_errstate != NULL:
            loaded_modules["scipy.special"].seterr(**<dict>saved.special_errstate)
    finally:
        Py_XDECREF(saved.context)
        Py_XDECREF(saved.special_errstate)


cdef int enter_settings(Run* run, const Pass* current, const Command* command,
                        const PyObject* settings, SavedSettings* saved) noexcept nogil:
    global in_force
    cdef int status = 0
    saved[0] = SavedSettings(NULL, NULL, in_force)
    # The state holds the context while the thread is without the GIL.
    if lasting_thread_state() == NULL and not is_python_closed():
        return fail_command(run, current, command, OUT_OF_MEMORY,
                            "no memory for a thread's Python state")
    if enter_python():  # refused at exit, when callers run their own commands
        with gil:
            try:
                swap_in(settings, saved)
            except Exception:
                status = fail_command(run, current, command, FAILED,
                                      "a thread could not take on the caller's error settings")
        leave_python()
    in_force = settings
    return status


cdef void restore_settings(SavedSettings* saved) noexcept nogil:
    global in_force
    if (saved.special_errstate != NULL or saved.context != NULL) and enter_python():
        with gil:
            swap_out(saved)
        leave_python()
    in_force = saved.in_force
