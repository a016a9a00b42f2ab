"""apply, run now."""
cimport numpy as cnp
from libc.stdint cimport int64_t

import hal.kernels.ufuncs  # no-cython-lint: it registers ufuncs with core

cimport hal.core.apply as core_apply
from hal.arrays cimport new_array
from hal.core.apply cimport draft_apply
from hal.core.captured cimport wait_for_literal
from hal.core.checks cimport to_wait
from hal.core.draft cimport close_draft, Draft, open_immediate_draft
from hal.core.guard cimport may_conflict
from hal.core.immediate cimport run_now
from hal.host.tiny_apply cimport applied_tiny


cdef object make_array(object maker, int ndim, const int64_t* shape, cnp.dtype dtype):
    return new_array(ndim, shape, dtype, False)


core_apply.new_array_output = make_array


def apply(function, *inputs, out=None, wait=True):
    """Run a ufunc or a `@hal.elementwise` function on every core, and return its output.

    Inputs broadcast and promote as in NumPy, and may overlap `out`. For a function with several
    outputs, `out` and the result are tuples. An output that is None is a new array.
    """
    cdef Draft draft
    cdef bint may_wait = to_wait(wait)
    result = None if may_conflict() else applied_tiny(function, inputs, out, make_array)
    if result is not None:
        return result
    open_immediate_draft(&draft, may_wait)
    try:
        for value in inputs if may_wait and may_conflict() else ():
            if isinstance(value, (list, tuple)):
                wait_for_literal(value)
        result = draft_apply(&draft, function, inputs, out, make_array, None)
        run_now(&draft)
        return result
    finally:
        close_draft(&draft)
