"""The inner loops of ufuncs, NumPy's and anyone else's, as elementwise kernels."""
import numpy as np

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uintptr_t

from hal.core.loop import Loop, register_resolver

from hal.native.kernel cimport Call

ctypedef int (*StridedLoop)(void* context, char** data, const cnp.npy_intp* dimensions,
                            const cnp.npy_intp* strides, void* auxdata) noexcept nogil

# Laid out as the docstring of ufunc._get_strided_loop gives it. NumPy renames the capsule if the
# layout changes.
cdef const char* CAPSULE_NAME = "numpy_1.24_ufunc_call_info"

cdef struct CallInfo:
    StridedLoop strided_loop
    void* context
    void* auxdata
    cnp.npy_bool requires_pyapi
    cnp.npy_bool no_floatingpoint_errors


cdef int call_ufunc(const Call* call) noexcept nogil:
    cdef const CallInfo* info = <const CallInfo*>call.state
    return info.strided_loop(info.context, <char**>call.bindings, <const cnp.npy_intp*>call.end,
                             <const cnp.npy_intp*>call.steps, info.auxdata)


def _resolve(ufunc, tuple types):
    name = ufunc.__name__
    if ufunc.signature is not None:
        raise TypeError(f"{name} has the signature {ufunc.signature}, so it is not elementwise")
    # A Python scalar adapts to the other inputs, unless it is a bool or there are only scalars.
    adapts = any([isinstance(each, np.dtype) for each in types])
    types = tuple([each if adapts and each is not bool else np.dtype(each) for each in types])
    dtypes, capsule = ufunc._resolve_dtypes_and_context(types + (None,) * ufunc.nout)
    ufunc._get_strided_loop(capsule)
    cdef const CallInfo* info = <const CallInfo*>PyCapsule_GetPointer(capsule, CAPSULE_NAME)
    if info.requires_pyapi:
        raise TypeError(f"the loop of {name} for {', '.join(map(str, dtypes[:ufunc.nin]))} needs "
                        "the interpreter, which apply runs without")
    # Others' loops may iterate for as long as a value says, as SciPy's polynomials do.
    bounded = getattr(np._core.umath, name, None) is ufunc
    return Loop(name, <uintptr_t>call_ufunc, <uintptr_t>info, dtypes[:ufunc.nin],
                dtypes[ufunc.nin:], (ufunc, capsule), is_ufunc=True, bounded=bounded,
                follows_errstate=not info.no_floatingpoint_errors)


register_resolver(np.ufunc, _resolve)
