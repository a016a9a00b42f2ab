"""Captures np.errstate at a call, for floating-point errors that happen later and elsewhere."""
import numpy as np
from numpy._core.umath import _extobj_contextvar

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport get_value

from hal.core.loop cimport Loop
from hal.native.fenv cimport FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW


cdef extern from "numpy/ufuncobject.h":
    enum:
        NPY_FPE_DIVIDEBYZERO, NPY_FPE_OVERFLOW, NPY_FPE_UNDERFLOW, NPY_FPE_INVALID
    int PyUFunc_GiveFloatingpointErrors(const char* name, int flags) except -1

cnp.import_umath()

# np.geterr() costs more than a whole small apply. This variable changes whenever it would.
cdef object errstate_variable = _extobj_contextvar
cdef tuple FLAGS = (
    ("divide", <int>FE_DIVBYZERO, <int>NPY_FPE_DIVIDEBYZERO),
    ("over", <int>FE_OVERFLOW, <int>NPY_FPE_OVERFLOW),
    ("under", <int>FE_UNDERFLOW, <int>NPY_FPE_UNDERFLOW),
    ("invalid", <int>FE_INVALID, <int>NPY_FPE_INVALID),
)


@cython.final
cdef class Policy:
    def __cinit__(self, Loop loop):
        self.errstate = get_value(errstate_variable)
        self.name = loop.encoded_name
        self.settings = np.geterr()
        for key, flag, _ in FLAGS:
            if self.settings[key] != "ignore":
                self.watched |= flag
            if self.settings[key] == "raise":
                self.fatal |= flag
        self.settings["call"] = np.geterrcall()

    def __call__(self, int flags):
        cdef int numpy_flags = 0
        for _, flag, numpy_flag in FLAGS:
            if flags & flag:
                numpy_flags |= numpy_flag
        with np.errstate(**self.settings):
            PyUFunc_GiveFloatingpointErrors(self.name, numpy_flags)


cdef Policy current_policy(Loop loop):
    cdef Policy policy
    with cython.critical_section(loop):
        policy = <Policy>loop.policy
    if policy is None or policy.errstate is not get_value(errstate_variable):
        policy = Policy(loop)
        with cython.critical_section(loop):
            loop.policy = policy
    return policy
