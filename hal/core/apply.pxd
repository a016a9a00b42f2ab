cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from hal.core.command cimport Operation, parameters_of, regions_of, strides_of
from hal.core.conversion cimport Conversion
from hal.core.draft cimport Draft
from hal.core.float_errors cimport FloatCheck
from hal.core.routine cimport GRAIN, Routine
from hal.native.sync cimport load_relaxed
from hal.runtime.tuning cimport BYTES_PER_NANOSECOND, CHAIN_TILE_BYTES, LEAST_TILE


# The parameters of an APPLY. Its regions are the inputs and then the outputs, and it has at least
# one dimension. A Conversion for each region follows if `converts`, and then the captured scalars.
cdef struct Application:
    Routine* routine
    int64_t items
    FloatCheck float_check
    PyObject* settings  # the Settings to run under; NULL for those of a new thread
    bint converts


# Returns a new ndarray or a temporary, in C order.
ctypedef object (*MakeOutput)(object maker, int ndim, const int64_t* shape, cnp.dtype dtype)

# Makes an ndarray on pooled memory. hal.compute sets it, since the pool lies above core.
cdef MakeOutput new_array_output

# Returns the output, or a tuple of them. It calls `make_output` only after every check has passed.
# `maker` is None unless the command is to be recorded.
cdef object draft_apply(Draft* draft, object function, tuple inputs, object out,
                        MakeOutput make_output, object maker)


cdef inline Application* application_of(const Operation* operation) noexcept nogil:
    return <Application*>parameters_of(operation)


cdef inline Conversion* conversions_of(const Application* application) noexcept nogil:
    return <Conversion*>(application + 1)


cdef inline int64_t grains_in(int64_t items) noexcept nogil:
    return (items + GRAIN - 1) // GRAIN


cdef inline int64_t measured_cost(const Routine* routine, int64_t items) noexcept nogil:
    """The cost of so many items at the routine's last pace, or -1 if it has never run."""
    cdef int64_t pace = load_relaxed(&routine.meter.picoseconds)
    if pace == 0:
        return -1
    # The cap lets the costs of any number of commands be added up.
    return <int64_t>min(grains_in(items) * (BYTES_PER_NANOSECOND / 1000.0) * pace, 1e12)


cdef inline bint needs_long_chunks(const Application* application) noexcept nogil:
    """Whether starting the loop may cost too much for tiles, or for the pool's short chunks."""
    return application.routine.is_serial or application.settings != NULL


cdef inline bint can_stream(const Operation* operation) noexcept nogil:
    """Whether the last output is simple enough to be made in a buffer and streamed from there."""
    cdef int last = operation.region_count - 1
    return (operation.ndim == 1 and not application_of(operation).converts
            and strides_of(operation, last)[0] == regions_of(operation)[last].itemsize
            and 0 < regions_of(operation)[last].itemsize <= CHAIN_TILE_BYTES // LEAST_TILE)
