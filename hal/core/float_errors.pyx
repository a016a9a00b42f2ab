"""Captures np.errstate at a call, for floating-point errors that happen later and elsewhere."""
from contextvars import Context, copy_context

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.object cimport PyObject
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc

from hal.core.command cimport name_of
from hal.core.loop cimport Loop
from hal.core.run cimport BAD_NUMBER, fail_command, OUT_OF_MEMORY, Remark
from hal.native.fenv cimport ANY_FLAG, FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
from hal.native.kernel cimport MESSAGE_SIZE
from hal.runtime.lock cimport lock, unlock


cdef extern from "numpy/ufuncobject.h":
    enum:
        NPY_FPE_DIVIDEBYZERO, NPY_FPE_OVERFLOW, NPY_FPE_UNDERFLOW, NPY_FPE_INVALID
    int PyUFunc_GiveFloatingpointErrors(const char* name, int flags) except -1

cnp.import_umath()

cdef enum:
    MERGE_DEPTH = 64  # how many of a run's latest remarks a warning may join

# In the order in which NumPy reports them.
cdef tuple FLAGS = (
    ("divide", <int>FE_DIVBYZERO, <int>NPY_FPE_DIVIDEBYZERO),
    ("over", <int>FE_OVERFLOW, <int>NPY_FPE_OVERFLOW),
    ("under", <int>FE_UNDERFLOW, <int>NPY_FPE_UNDERFLOW),
    ("invalid", <int>FE_INVALID, <int>NPY_FPE_INVALID),
)


def _find_errstate_variable():
    """Return the context variable that np.errstate sets, or None. Its name is private."""
    with np.errstate(all="ignore"):
        variables = list(copy_context())
    return variables[0] if len(variables) == 1 else None


# np.geterr() costs more than a whole small apply. This variable changes whenever it would.
cdef object errstate_variable = Context().run(_find_errstate_variable)


cdef inline object errstate_identity():
    return object() if errstate_variable is None else get_value(errstate_variable)


@cython.final
cdef class Policy:
    def __cinit__(self, Loop loop):
        self.errstate = errstate_identity()
        self.name = loop.encoded_name
        self.settings = np.geterr()
        self.check.policy = <PyObject*>self
        self.check.covers_loop = loop.follows_errstate
        for key, flag, _ in FLAGS:
            action = self.settings[key]
            if action != "ignore":
                self.check.watched |= ANY_FLAG if action == "call" else flag
            if action == "raise":
                self.check.fatal |= flag
            self.check.counts |= action in ("call", "log", "print")
        self.settings["call"] = np.geterrcall()

    def __call__(self, int flags):
        cdef bint has_raised = False
        settings = dict(self.settings)
        for key, flag, _ in FLAGS:
            has_raised |= flags & self.check.fatal & flag != 0
            if has_raised:  # the command has failed with it
                settings[key] = "ignore"
        with np.errstate(**settings):
            report_flags_now(self.name, flags)


cdef Policy current_policy(Loop loop):
    cdef Policy policy
    with cython.critical_section(loop):
        policy = <Policy>loop.policy
    if policy is None or policy.errstate is not errstate_identity():
        policy = Policy(loop)
        with cython.critical_section(loop):
            loop.policy = policy
    return policy


cdef int report_flags_now(const char* name, int flags) except -1:
    cdef int flag, numpy_flag, numpy_flags = 0
    for _, flag, numpy_flag in FLAGS:
        if flags & flag:
            numpy_flags |= numpy_flag
    return PyUFunc_GiveFloatingpointErrors(name, numpy_flags)


cdef inline const char* describe_flags(int flags) noexcept nogil:
    """NumPy's words for the first of `flags`."""
    if flags & FE_DIVBYZERO:
        return "divide by zero"
    if flags & FE_OVERFLOW:
        return "overflow"
    if flags & FE_UNDERFLOW:
        return "underflow"
    return "invalid value"


cdef bint leave_remark(Run* run, const FloatCheck* check, int flags) noexcept nogil:
    """Have the policy called once the run is over. Return false for want of memory."""
    cdef Remark* found = NULL
    cdef int _depth
    lock(&run.lock)
    cdef Remark* earlier = run.remarks
    for _depth in range(0 if check.counts else MERGE_DEPTH):
        if earlier == NULL or earlier.reporter == check.policy:
            found = earlier
            break
        earlier = earlier.next
    if found == NULL:
        found = <Remark*>calloc(1, sizeof(Remark))
        if found != NULL:
            found.next, found.reporter = run.remarks, check.policy
            run.remarks = found
    if found != NULL:
        found.flags |= flags
    unlock(&run.lock)
    return found != NULL


cdef int report_flags(Run* run, const Pass* current, const Command* command,
                      const FloatCheck* check, int flags) noexcept nogil:
    cdef char message[MESSAGE_SIZE]
    if flags & ~check.fatal and not leave_remark(run, check, flags):
        return fail_command(run, current, command, OUT_OF_MEMORY,
                            "no memory to report a floating-point error")
    if not flags & check.fatal:
        return 0
    snprintf(message, MESSAGE_SIZE, "%s encountered in %s", describe_flags(flags & check.fatal),
             name_of(command))
    return fail_command(run, current, command, BAD_NUMBER, message)
