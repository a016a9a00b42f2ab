# cython: boundscheck=False, wraparound=False
"""Checks a call of apply and turns it into a command."""
from numbers import Number

import numpy as np

cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyObject
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcmp, memcpy, memset

from hal.core.errors import InvalidArgumentError

from hal.core.bits cimport FOR_CONSTANT, FOR_DISPATCH, READ, WRITE
from hal.core.command cimport (
    APPLY,
    DETAIL_ALIGNMENT,
    MOST_DIMENSIONS,
    Operation,
    Region,
    regions_of,
    shape_of,
    strides_of,
)
from hal.core.comparisons cimport constant_comparison
from hal.core.conversion cimport Conversion, find_conversion, is_same_number
from hal.core.draft cimport Draft, keep, reserve_operation
from hal.core.float_errors cimport Policy, current_policy
from hal.core.foreign cimport literal_to_array
from hal.core.loop cimport Loop, find_loop
from hal.core.memory cimport BufferView
from hal.core.operand cimport (
    broadcast_strides, cover, describe, descr_of, extents_of, itemsize_of, ndim_of, Operand,
    require_distinct_items, share_bytes,
)
from hal.core.routine cimport MOST_OPERANDS
from hal.core.scalars cimport is_known_by_class, store_quickly
from hal.core.thread_settings cimport capture_settings
from hal.runtime.dimensions cimport merge_dimensions, order_dimensions
from hal.runtime.tuning cimport BRIEF_COST


cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype dtype, void* item, object value) except -1

cnp.import_array()

cdef enum:
    FOR_READING = FOR_CONSTANT | FOR_DISPATCH

cdef tuple LITERALS = (list, tuple, range, str, Number)


# One call, while it is checked.
cdef struct Request:
    int input_count
    int count
    int ndim
    int64_t shape[MOST_DIMENSIONS]  # that all operands broadcast to
    int64_t items
    bint is_flat  # every operand is a scalar, or has that shape and lies in C order
    # The layout is NULL for a scalar, and for an output that has yet to be made.
    Operand operands[MOST_OPERANDS]
    Conversion conversions[MOST_OPERANDS]
    bint converts
    bint casts
    int64_t scalar_size


cdef inline cnp.ndarray layout_of(const Operand* operand):
    return <cnp.ndarray>operand.layout


cdef inline bint is_scalar(const Request* request, int index) noexcept:
    cdef const Operand* operand = request.operands + index
    return operand.layout == NULL or index < request.input_count and ndim_of(operand) == 0


cdef inline int64_t padded(int64_t size) noexcept:
    return (size + DETAIL_ALIGNMENT - 1) & -DETAIL_ALIGNMENT


cdef inline int describe_typed(Draft* draft, Operand* operand, object value, const char* name,
                               int access, int usage) except -1:
    describe(draft, operand, value, name, access, usage)
    if operand.layout == NULL:
        refuse_untyped(value, name)
    return 0


cdef int refuse_untyped(object value, const char* name) except -1:
    raise TypeError(f"{name.decode()} is a {type(value).__name__}, which has no dtype; "
                    "use Buffer.view or np.frombuffer")


cdef inline PyObject* describe_input(Draft* draft, Operand* operand, object value) except NULL:
    """Return what decides the loop: a dtype, or the class of a scalar. The draft keeps it."""
    if cnp.PyArray_CheckExact(value):
        describe(draft, operand, value, "an input", READ, FOR_READING)
        return <PyObject*>descr_of(operand)
    operand.layout = NULL
    if is_known_by_class(value):
        return <PyObject*>Py_TYPE(value)
    return describe_other_input(draft, operand, value)


cdef PyObject* describe_other_input(Draft* draft, Operand* operand, object value) except NULL:
    if isinstance(value, cnp.generic):
        dtype = cnp.PyArray_DescrFromScalar(value)
        keep(draft, dtype)
        return <PyObject*>dtype
    if type(value) is not BufferView and isinstance(value, LITERALS):
        value = literal_to_array(value, None, "an input")
    describe_typed(draft, operand, value, "an input", READ, FOR_READING)
    return <PyObject*>descr_of(operand)


cdef int describe_outputs(Draft* draft, Request* request, Loop loop, object out) except -1:
    cdef int index, count = request.count - request.input_count
    cdef bint is_tuple = type(out) is tuple
    cdef Operand* operand
    if out is not None and (len(<tuple>out) if is_tuple else 1) != count:
        raise TypeError(f"out must be a tuple of {count}, one for each output of {loop.name}")
    for index in range(count):
        operand = request.operands + request.input_count + index
        operand.layout = NULL
        value = (<tuple>out)[index] if is_tuple else out
        if value is not None:
            describe_typed(draft, operand, value, "out", WRITE, FOR_DISPATCH)
            if not operand.contiguous:
                require_distinct_items(operand, "out")
    return 0


cdef int require_disjoint_outputs(const Request* request) except -1:
    """Those in slots are checked again once they are bound."""
    cdef const Operand* first
    cdef const Operand* second
    cdef int index, other
    for index in range(request.input_count, request.count):
        for other in range(index + 1, request.count):
            first = request.operands + index
            second = request.operands + other
            if first.layout == NULL or second.layout == NULL:
                continue
            if share_bytes(layout_of(first), layout_of(second)):
                raise InvalidArgumentError(f"out[{index - request.input_count}] and "
                                           f"out[{other - request.input_count}] overlap")
    return 0


cdef int refuse_shapes(const Request* request) except -1:
    cdef int index
    shapes = [() if request.operands[index].layout == NULL
              else (<object>request.operands[index].layout).shape for index in range(request.count)]
    message = f"inputs of shapes {', '.join(map(str, shapes[:request.input_count]))}"
    for index in range(request.input_count, request.count):
        if request.operands[index].layout != NULL:
            raise InvalidArgumentError(f"{message} do not broadcast to out of shape " + ", ".join([
                str(shapes[index]) for index in range(request.input_count, request.count)
                if request.operands[index].layout != NULL]))
    raise InvalidArgumentError(f"{message} do not broadcast together")


cdef int broadcast(Request* request) except -1:
    """Find the common shape, which each output must have exactly, and count its items."""
    cdef int index, axis, ndim
    cdef int64_t extent, items = 1
    cdef int64_t* shape
    cdef const Operand* operand
    request.ndim = 0
    for index in range(request.count):
        operand = request.operands + index
        while operand.layout != NULL and request.ndim < ndim_of(operand):
            request.shape[request.ndim] = 1
            request.ndim += 1
    for index in range(request.count):
        operand = request.operands + index
        ndim = 0 if operand.layout == NULL else ndim_of(operand)
        shape = request.shape + request.ndim - ndim
        for axis in range(ndim):
            extent = extents_of(operand)[axis]
            if shape[axis] == 1:
                shape[axis] = extent
            elif extent != 1 and extent != shape[axis]:
                refuse_shapes(request)
    for index in range(request.input_count, request.count):
        operand = request.operands + index
        if operand.layout != NULL and (ndim_of(operand) != request.ndim or request.ndim and memcmp(
                extents_of(operand), request.shape, request.ndim * sizeof(int64_t))):
            refuse_shapes(request)
    for axis in range(request.ndim):
        if axis and items and request.shape[axis] > INT64_MAX // items:
            raise InvalidArgumentError("the inputs broadcast to more than 2**63 items")
        items *= request.shape[axis]
    request.items = items
    request.is_flat = True
    for index in range(request.count):
        operand = request.operands + index
        if operand.layout != NULL and not is_scalar(request, index):
            request.is_flat &= operand.contiguous and operand.size == items * itemsize_of(operand)
    return 0


cdef int find_conversions(Request* request, Loop loop) except -1:
    cdef int index
    cdef PyObject* dtype
    cdef PyObject* loop_dtype
    request.converts = request.casts = False
    request.scalar_size = 0
    for index in range(request.count):
        memset(request.conversions + index, 0, sizeof(Conversion))
        if request.operands[index].layout == NULL:
            if index < request.input_count:
                request.scalar_size += padded(loop.routine.itemsizes[index])
            continue
        dtype = <PyObject*>descr_of(request.operands + index)
        loop_dtype = loop.dtypes[index]
        if dtype != loop_dtype and not is_same_number(dtype, loop_dtype):
            request.converts |= find_conversion(
                request.conversions + index, <cnp.dtype>dtype, <cnp.dtype>loop_dtype,
                index >= request.input_count, loop.name)
            request.casts |= request.conversions[index].cast != 0
    return 0


cdef void order_axes(const Request* request, int64_t* axes) noexcept:
    """List the axes from the outermost in memory: of an output if there is one, else of an input.

    Like NumPy, it takes C order where the inputs disagree.
    """
    cdef int64_t strides[MOST_DIMENSIONS]
    cdef const Operand* guide = NULL
    cdef const Operand* operand
    cdef int index, axis
    cdef bint is_full
    for axis in range(request.ndim):
        axes[axis] = axis
    if request.ndim < 2 or request.is_flat:
        return
    for index in range(request.count):
        operand = request.operands + index
        if operand.layout != NULL:
            broadcast_strides(operand, request.ndim, request.shape, strides)
            is_full = True
            for axis in range(request.ndim):
                is_full &= strides[axis] != 0 or request.shape[axis] == 1
            if is_full and (guide == NULL or operand.contiguous or index >= request.input_count):
                guide = operand
    if guide != NULL and not guide.contiguous:
        broadcast_strides(guide, request.ndim, request.shape, strides)
        order_dimensions(request.ndim, axes, strides, 1, request.ndim)


cdef object new_output(const Request* request, const int64_t* axes, cnp.dtype dtype,
                       MakeOutput make_output, object maker):
    """Make an output whose axes lie in memory in the order of `axes`."""
    cdef int64_t shape[MOST_DIMENSIONS]
    cdef cnp.npy_intp places[MOST_DIMENSIONS]
    cdef cnp.PyArray_Dims permutation
    cdef BufferView view
    cdef int axis
    cdef bint in_order = True
    for axis in range(request.ndim):
        shape[axis] = request.shape[axes[axis]]
        places[axes[axis]] = axis
        in_order &= axes[axis] == axis
    if in_order:
        return make_output(maker, request.ndim, request.shape, dtype)
    made = make_output(maker, request.ndim, shape, dtype)
    permutation.ptr, permutation.len = places, request.ndim
    if type(made) is not BufferView:
        return cnp.PyArray_Transpose(made, &permutation)
    view = <BufferView>made
    view.layout = cnp.PyArray_Transpose(view.layout, &permutation)
    return view


cdef int pack_slowly(Loop loop, int index, object value, char* packed) except -1:
    cdef cnp.dtype dtype = <cnp.dtype>loop.dtypes[index]
    # A ufunc's loop suits its scalars. A kernel's declared types may not.
    if (cnp.PyTypeNum_ISINTEGER(dtype.type_num) and isinstance(value, (float, cnp.floating))
            and not value.is_integer()):
        raise TypeError(f"input {index} of {loop.name} is {dtype}, which cannot hold {value}")
    memset(packed, 0, padded(dtype.itemsize))
    return PyArray_Pack(dtype, packed, value)


cdef Loop pack_scalars(const Request* request, object function, Loop loop, tuple inputs,
                       char* packed):
    """Return the loop to run, which is another if a scalar alone decides the result."""
    cdef char* place = packed
    cdef Loop constant
    cdef int index
    for index in range(request.input_count):
        if request.operands[index].layout == NULL:
            if not store_quickly(place, <cnp.dtype>loop.dtypes[index], inputs[index]):
                constant = constant_comparison(function, loop, inputs)
                if constant is not None:
                    memset(packed, 0, request.scalar_size)
                    return constant
                pack_slowly(loop, index, inputs[index], place)
            place += padded(loop.routine.itemsizes[index])
    return loop


cdef bint reverse_backward_axes(int ndim, const int64_t* shape, int64_t* strides, int count,
                                int64_t* shifts) noexcept:
    """Turn round each axis along which no operand runs forwards, so that vector loops can run.

    If it returns true, `shifts` has the bytes by which each operand's first item has moved.
    """
    cdef int axis, index
    cdef bint has_turned = False
    for axis in range(ndim):
        for index in range(count):
            if strides[index * ndim + axis] > 0:
                break
        else:
            if not has_turned:
                memset(shifts, 0, count * sizeof(int64_t))
            has_turned = True
            for index in range(count):
                shifts[index] += strides[index * ndim + axis] * (shape[axis] - 1)
                strides[index * ndim + axis] *= -1
    return has_turned


cdef Operation* lay_out(Draft* draft, const Request* request, Loop loop,
                        const int64_t* axes) except NULL:
    """Start the command with as few dimensions as will do, leaving room for its parameters."""
    cdef int64_t shifts[MOST_OPERANDS]
    cdef Region* region
    cdef int64_t shape[MOST_DIMENSIONS]
    cdef int64_t given[MOST_DIMENSIONS]
    cdef int64_t strides[MOST_OPERANDS * MOST_DIMENSIONS]
    cdef int index, axis, pitch = 0 if request.is_flat else request.ndim
    cdef const Operand* operand
    for axis in range(pitch):
        shape[axis] = request.shape[axes[axis]]
    for index in range(request.count if pitch else 0):
        operand = request.operands + index
        if operand.layout != NULL:
            broadcast_strides(operand, pitch, request.shape, given)
        for axis in range(pitch):
            strides[index * pitch + axis] = 0 if operand.layout == NULL else given[axes[axis]]
    cdef bint has_turned = request.items and reverse_backward_axes(pitch, shape, strides,
                                                                   request.count, shifts)
    cdef int ndim = merge_dimensions(pitch, shape, strides, request.count, pitch)
    cdef Operation* operation = reserve_operation(
        draft, APPLY, loop.encoded_name, request.count, max(ndim, 1),
        sizeof(Application) + request.converts * request.count * sizeof(Conversion)
        + DETAIL_ALIGNMENT + request.scalar_size)
    shape_of(operation)[0] = request.items
    for axis in range(ndim):
        shape_of(operation)[axis] = shape[axis]
    for index in range(request.count):
        # Some loops take a shortcut for a scalar, which they know by its stride of 0.
        strides_of(operation, index)[0] = (0 if is_scalar(request, index)
                                           else itemsize_of(request.operands + index))
        for axis in range(ndim):
            strides_of(operation, index)[axis] = strides[index * pitch + axis]
        if request.operands[index].layout != NULL:
            region = regions_of(operation) + index
            cover(region, request.operands + index, READ if index < request.input_count else WRITE)
            if has_turned:
                region.address += shifts[index]
                region.low -= shifts[index]
                region.high -= shifts[index]
    return operation


cdef int fill_in(Draft* draft, Operation* operation, const Request* request, Loop loop,
                 const char* scalars, bint is_recorded) except -1:
    cdef Application* application = application_of(operation)
    cdef int64_t offset = <char*>(application + 1) - <char*>operation
    cdef int64_t itemsize, moved = 0
    cdef Policy policy
    cdef int index
    memset(application, 0, sizeof(Application))
    application.routine, application.items = &loop.routine, request.items
    application.converts = request.converts
    keep(draft, loop)
    if loop.routine.is_ufunc and not loop.routine.bounded:
        settings = capture_settings(draft, &loop.routine, is_recorded)
        application.settings = NULL if settings is None else <PyObject*>settings
    if loop.follows_errstate or request.casts:
        policy = current_policy(loop)
        keep(draft, policy)
        application.float_check = policy.check
    if request.converts:
        memcpy(conversions_of(application), request.conversions, request.count * sizeof(Conversion))
        offset += request.count * sizeof(Conversion)
    offset = padded(offset)
    if request.scalar_size:
        memcpy(<char*>operation + offset, scalars, request.scalar_size)
    for index in range(request.count):
        itemsize = loop.routine.itemsizes[index]
        if request.operands[index].layout == NULL:
            regions_of(operation)[index] = Region(offset, 0, itemsize, itemsize, 0)
            offset += padded(itemsize)
        else:
            moved += min(request.operands[index].size, <int64_t>1 << 40)
    draft.command.length = measured_cost(&loop.routine, request.items)
    if draft.command.length < 0 or not loop.routine.bounded:  # it may be slow, so it is not brief
        draft.command.length = max(draft.command.length, moved) + BRIEF_COST
    return 0


cdef object draft_apply(Draft* draft, object function, tuple inputs, object out,
                        MakeOutput make_output, object maker):
    cdef Request request
    cdef PyObject* types[MOST_OPERANDS]
    cdef int64_t axes[MOST_DIMENSIONS]
    cdef long double few_scalars[8]
    cdef char* scalars = <char*>few_scalars
    cdef Operand* operand
    cdef int index
    if len(inputs) >= MOST_OPERANDS:
        raise TypeError(f"apply takes at most {MOST_OPERANDS - 1} inputs, not {len(inputs)}")
    if len(inputs) == 1 and type(inputs[0]) is int and 1 << 63 <= inputs[0] < 1 << 64:
        inputs = (np.uint64(inputs[0]),)  # as in NumPy, a lone int takes the dtype that holds it
    request.input_count = len(inputs)
    for index in range(request.input_count):
        types[index] = describe_input(draft, request.operands + index, inputs[index])
    cdef Loop loop = find_loop(function, types, request.input_count)
    cdef int output_count = len(loop.output_dtypes)
    request.count = request.input_count + output_count
    describe_outputs(draft, &request, loop, out)
    require_disjoint_outputs(&request)
    broadcast(&request)
    find_conversions(&request, loop)

    if request.scalar_size > <int64_t>sizeof(few_scalars):
        many_scalars = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&request.scalar_size, cnp.NPY_UINT8, 0)
        scalars = <char*>cnp.PyArray_DATA(many_scalars)
    if request.scalar_size:
        loop = pack_scalars(&request, function, loop, inputs, scalars)

    order_axes(&request, axes)
    results = None if output_count == 1 else []
    for index in range(output_count):
        operand = request.operands + request.input_count + index
        result = (<tuple>out)[index] if type(out) is tuple else out
        if result is None:
            result = new_output(&request, axes, <cnp.dtype>loop.output_dtypes[index], make_output,
                                maker)
            describe(draft, operand, result, "out", WRITE, FOR_DISPATCH)
        if results is not None:
            results.append(result)

    cdef Operation* operation = lay_out(draft, &request, loop, axes)
    fill_in(draft, operation, &request, loop, scalars, maker is not None)
    return result if results is None else tuple(results)
