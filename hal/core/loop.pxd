cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from hal.native.kernel cimport KernelFunction
from hal.runtime.pool cimport Meter


cdef enum:
    MOST_OPERANDS = 64  # inputs and outputs together, as in NumPy
    # Work is cut only at multiples of this many items, so that a vectorized loop meets its
    # remainder at the same item however the work is shared.
    GRAIN = 64


# A Loop as executors see it.
cdef struct Routine:
    KernelFunction function
    const void* state
    int input_count
    bint is_ufunc  # it may set a Python exception
    bint bounded  # no item takes long, whatever its values
    Meter meter  # of one GRAIN
    unsigned char alignment_masks[MOST_OPERANDS]
    int64_t itemsizes[MOST_OPERANDS]


@cython.final
cdef class Loop:
    cdef Routine routine
    cdef readonly str name
    cdef bytes encoded_name
    cdef readonly tuple input_dtypes
    cdef readonly tuple output_dtypes
    cdef PyObject* dtypes[MOST_OPERANDS]  # borrowed from those two
    cdef readonly bint follows_errstate
    cdef object owner
    cdef object policy  # of its last use; its critical section guards it


# Each of `types` is a dtype, or the class of a Python scalar or of a NumPy number.
cdef Loop find_loop(object function, PyObject** types, int count)
