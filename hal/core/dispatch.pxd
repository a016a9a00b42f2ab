cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t

from hal.core.command cimport Operation, Region, parameters_of
from hal.core.draft cimport Draft
from hal.core.executable cimport Entry
from hal.native.kernel cimport Grid
from hal.native.sync cimport Atomic, load_relaxed
from hal.runtime.tuning cimport BYTES_PER_NANOSECOND


# The parameters of a DISPATCH, whose Operation has no dimensions. Its regions are the bindings in
# the order of the arguments, then `scalar_count` constants that are read when it runs, then the
# three uint32 of an indirect grid. The arrays below follow it.
cdef struct Dispatch:
    Entry* entry
    PyObject* kernel  # the Kernel that `entry` is part of; kept alive with the command
    Grid grid  # in items. The workgroup is the call's, else the kernel's, else zeros
    int64_t items  # the product of the sizes; 0 if indirect
    # The host's: how many more times this command runs untimed, having proved tiny. Relaxed.
    Atomic credit
    int32_t binding_count
    int32_t scalar_count
    int32_t constants_size
    int32_t constants_at  # bytes from the start of this struct
    int32_t geometry_at
    int32_t geometry_count
    bint indirect
    # Nothing is left to decide: no slots, nothing read late, no binding that needs a temporary.
    bint plain


# What a kernel needs of one binding, and what it was given.
cdef struct Need:
    int32_t alignment
    bint gather  # its strides are such that the kernel needs a contiguous copy


cdef int draft_dispatch(Draft* draft, object kernel, object grid, tuple arguments, object offset,
                        object workgroup_size) except -1
# Returns an array with the addresses of a binding, never to be read.
cdef cnp.ndarray outline(const Operation* operation, int binding)


cdef inline Dispatch* dispatch_of(const Operation* operation) noexcept nogil:
    return <Dispatch*>parameters_of(operation)


cdef inline int64_t* sizes_of(const Dispatch* dispatch) noexcept nogil:
    """The bytes in the items of each binding."""
    return <int64_t*>(dispatch + 1)


cdef inline Need* needs_of(const Dispatch* dispatch) noexcept nogil:
    return <Need*>(sizes_of(dispatch) + dispatch.binding_count)


cdef inline int64_t* scalar_offsets_of(const Dispatch* dispatch) noexcept nogil:
    """Where among the constants each late scalar goes."""
    return <int64_t*>(needs_of(dispatch) + dispatch.binding_count)


cdef inline char* constants_of(const Dispatch* dispatch) noexcept nogil:
    return <char*>dispatch + dispatch.constants_at


cdef inline int64_t* geometry_of(const Dispatch* dispatch) noexcept nogil:
    """Each binding's dimensions, shape and strides, laid out as hal_kernel.h describes."""
    return <int64_t*>(<char*>dispatch + dispatch.geometry_at)


cdef inline int64_t known_cost(const Dispatch* dispatch) noexcept nogil:
    """A bound on what a host dispatch costs, or INT64_MAX. Bounded kernels never take the GIL."""
    cdef int64_t picoseconds = load_relaxed(&dispatch.entry.meter.picoseconds)
    if not (dispatch.plain and dispatch.entry.bounded and picoseconds):
        return INT64_MAX
    return <int64_t>min(<double>picoseconds * dispatch.items * (BYTES_PER_NANOSECOND / 1e3), 1e18)


cdef inline bint count_items(const Grid* grid, int64_t* items) noexcept nogil:
    """Multiply the sizes; false if the product or an index would pass 2**62."""
    cdef int axis
    cdef int64_t most = <int64_t>1 << 62
    items[0] = 0
    if grid.size[0] == 0 or grid.size[1] == 0 or grid.size[2] == 0:
        return True
    if <double>grid.size[0] * <double>grid.size[1] * <double>grid.size[2] > most:
        return False
    for axis in range(3):
        if grid.offset[axis] > most - grid.size[axis]:
            return False
    items[0] = grid.size[0] * grid.size[1] * grid.size[2]
    return True


cdef inline bint ranges_meet(const Region* first, uint64_t first_address, const Region* second,
                             uint64_t second_address) noexcept nogil:
    return (first_address + first.low < second_address + second.high
            and second_address + second.low < first_address + first.high
            and first.low < first.high and second.low < second.high)
