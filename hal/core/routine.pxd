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
    # One thread runs a command of it, in no chain. It may wait for other threads, so it is never
    # called with the GIL held.
    bint is_serial
    bint reads_special_errstate  # scipy.special.errstate, which each thread has its own of
    bint needs_dense_outputs  # it may get an output wrong whose items do not lie side by side
    int64_t misread_stride  # if not 0, the same holds while its first input has this stride
    # Operands of several dimensions whose rows are strided pass through buffers if that costs at
    # most this, which is what the loop's vector code gains. Each costs 1 if its rows only run
    # backwards, and 2 if they have gaps.
    int packing_budget
    # So do those whose rows repeat one item, or all, as they would in NumPy.
    bint buffers_repeated_rows
    bint buffers_all_rows
    Meter meter  # of one GRAIN
    unsigned char alignment_masks[MOST_OPERANDS]
    int64_t itemsizes[MOST_OPERANDS]
