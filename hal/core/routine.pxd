# An elementwise loop in the plain form that executors use without the GIL.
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
