"""apply, run now."""
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

import hal.kernels.ufuncs  # no-cython-lint: it registers ufuncs with core

from hal.arrays cimport new_array
from hal.core cimport apply as core_apply
from hal.core.apply cimport draft_apply
from hal.core.draft cimport Draft, close_draft, open_draft
from hal.core.immediate cimport run_now


cdef extern from "numpy/arrayobject.h":
    object PyArray_Empty(int ndim, const int64_t* shape, cnp.dtype stolen, bint fortran)

cdef enum:
    SMALL_RESULT = 16 << 10  # up to here, NumPy's own allocator saves more than alignment would

cnp.import_array()


cdef object make_array(object maker, int ndim, const int64_t* shape, cnp.dtype dtype):
    cdef double size = dtype.itemsize
    cdef int axis
    for axis in range(ndim):
        size *= shape[axis]
    if size > SMALL_RESULT:
        return new_array(ndim, shape, dtype, False)
    Py_INCREF(dtype)
    return PyArray_Empty(ndim, shape, dtype, False)


core_apply.new_array_output = make_array


def apply(function, *inputs, out=None):
    """Run a ufunc or a `@hal.elementwise` function on every core, and return its output.

    Inputs broadcast and promote as in NumPy, and may overlap `out`. For a function with several
    outputs, `out` and the result are tuples. An output that is None is a new array.
    """
    cdef Draft draft
    open_draft(&draft)
    try:
        result = draft_apply(&draft, function, inputs, out, make_array, None)
        run_now(&draft)
        return result
    finally:
        close_draft(&draft)
