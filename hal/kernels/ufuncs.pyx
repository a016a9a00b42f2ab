"""The inner loops of ufuncs, NumPy's and anyone else's, as elementwise kernels."""
import numpy as np

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport INT32_MAX, int64_t, uint32_t, uintptr_t

from hal.core.errors import FailedPreconditionError
from hal.core.loop import register_resolver
from hal.kernels.ufunc_traits import traits_of

from hal.core.loop cimport Loop
from hal.native.kernel cimport Call
from hal.native.sync cimport (
    add_seq, Atomic, load_relaxed, load_seq, pthread_atfork, sleep_while, store_relaxed, store_seq,
    this_thread, wake,
)


cdef extern from "numpy/ufuncobject.h":
    ctypedef struct UfuncFields "PyUFuncObject":
        uint32_t* op_flags
    enum:
        NPY_ITER_READWRITE, NPY_ITER_WRITEONLY

ctypedef int (*StridedLoop)(void* context, char** data, const cnp.npy_intp* dimensions,
                            const cnp.npy_intp* strides, void* auxdata) noexcept nogil

# Laid out as the docstring of ufunc._get_strided_loop gives it. NumPy renames the capsule if the
# layout changes.
cdef const char* CAPSULE_NAME = "numpy_1.24_ufunc_call_info"

cdef struct CallInfo:
    StridedLoop strided_loop
    void* context
    void* auxdata  # shared by all calls, and a loop may keep its scratch there
    cnp.npy_bool requires_pyapi
    cnp.npy_bool no_floatingpoint_errors

# A ticket lock round every call of a loop that is not reentrant. All such loops share it, since
# they may share state: numba's have one thread pool. It is fair, so that a long run cannot starve
# another. A loop may take the GIL, so no thread waits here with it.
cdef Atomic next_ticket
cdef Atomic serving
cdef Atomic holder  # relaxed: a thread only asks whether it is itself


cdef int call_ufunc(const Call* call) noexcept nogil:
    cdef const CallInfo* info = <const CallInfo*>call.state
    return info.strided_loop(info.context, <char**>call.bindings, <const cnp.npy_intp*>call.end,
                             <const cnp.npy_intp*>call.steps, info.auxdata)


cdef int call_ufunc_exclusively(const Call* call) noexcept nogil:
    if load_relaxed(&holder) == <int64_t>this_thread():  # from Python code that a loop has called
        return call_ufunc(call)
    cdef int64_t ticket = add_seq(&next_ticket, 1)
    cdef int64_t turn = load_seq(&serving)
    while turn != ticket:
        sleep_while(&serving, turn, -1)
        turn = load_seq(&serving)
    store_relaxed(&holder, this_thread())
    cdef int status = call_ufunc(call)
    store_relaxed(&holder, 0)
    if add_seq(&serving, 1) + 1 != load_seq(&next_ticket):
        wake(&serving, INT32_MAX)
    return status


cdef void forget_other_threads() noexcept nogil:
    cdef bint is_held_here = load_relaxed(&holder) == <int64_t>this_thread()
    store_seq(&next_ticket, load_seq(&serving) + is_held_here)
    if not is_held_here:
        store_relaxed(&holder, 0)


cdef int require_plain_operands(object ufunc) except -1:
    cdef const uint32_t* flags = (<UfuncFields*><void*>ufunc).op_flags
    cdef int index
    if ufunc.signature is not None:
        raise TypeError(
            f"{ufunc.__name__} has the signature {ufunc.signature}, so it is not elementwise")
    for index in range(0 if flags == NULL else ufunc.nin):
        if flags[index] & (NPY_ITER_READWRITE | NPY_ITER_WRITEONLY):
            raise TypeError(f"{ufunc.__name__} writes to its input {index}, and apply only reads "
                            "inputs")
    return 0


cdef int refuse_numpy(str missing) except -1:
    raise FailedPreconditionError(
        f"apply needs {missing} to run a ufunc, which NumPy {np.__version__} does not have: "
        "install a newer hal or an older NumPy")


def _resolve(ufunc, tuple types):
    name = ufunc.__name__
    require_plain_operands(ufunc)
    for method in "_resolve_dtypes_and_context", "_get_strided_loop":
        if not hasattr(ufunc, method):
            refuse_numpy(f"ufunc.{method}")
    # A Python scalar adapts to the other inputs, unless it is a bool or there are only scalars.
    adapts = any([isinstance(each, np.dtype) for each in types])
    types = tuple([each if adapts and each is not bool else np.dtype(each) for each in types])
    dtypes, capsule = ufunc._resolve_dtypes_and_context(types + (None,) * ufunc.nout)
    if not PyCapsule_IsValid(capsule, CAPSULE_NAME):
        refuse_numpy(f"a capsule named {CAPSULE_NAME.decode()}")
    ufunc._get_strided_loop(capsule)
    cdef const CallInfo* info = <const CallInfo*>PyCapsule_GetPointer(capsule, CAPSULE_NAME)
    if info.requires_pyapi:
        raise TypeError(f"the loop of {name} for {', '.join(map(str, dtypes[:ufunc.nin]))} needs "
                        "the interpreter, which apply runs without")
    traits = traits_of(ufunc, dtypes)
    cdef Loop loop = Loop(
        name, <uintptr_t>call_ufunc_exclusively if traits.is_serial else <uintptr_t>call_ufunc,
        <uintptr_t>info, dtypes[:ufunc.nin], dtypes[ufunc.nin:], (ufunc, capsule), is_ufunc=True,
        bounded=traits.bounded, follows_errstate=not info.no_floatingpoint_errors)
    loop.routine.is_serial = traits.is_serial
    loop.routine.reads_special_errstate = traits.reads_special_errstate
    loop.routine.needs_dense_outputs = traits.needs_dense_outputs
    loop.routine.misread_stride = traits.misread_stride
    loop.routine.packing_budget = traits.packing_budget
    loop.routine.buffers_repeated_rows = traits.buffers_repeated_rows
    loop.routine.buffers_all_rows = traits.buffers_all_rows
    return loop


pthread_atfork(NULL, NULL, forget_other_threads)
register_resolver(np.ufunc, _resolve)
