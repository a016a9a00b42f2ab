# cython: boundscheck=False, wraparound=False
"""An apply over plain ndarrays that takes less time than drafting a command would.

It is one call of the loop, with the GIL held. What is in any way unusual is left to the command.
"""
cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.object cimport Py_TYPE, PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from hal.core.apply cimport MakeOutput, measured_cost
from hal.core.brief cimport is_brief
from hal.core.comparisons cimport constant_comparison
from hal.core.conversion cimport is_same_number
from hal.core.float_errors cimport current_policy, report_flags_now
from hal.core.loop cimport find_loop, Loop
from hal.core.operand cimport (
    describe_layout, descr_of, extents_of, itemsize_of, ndim_of, Operand, steps_of,
)
from hal.core.scalars cimport is_known_by_class, store_quickly
from hal.host.items cimport open_call
from hal.native.fenv cimport ANY_FLAG, fetestexcept, take_flags
from hal.native.kernel cimport Call, explain_status, INDEX_STATUS, KernelFunction, MESSAGE_SIZE
from hal.runtime.trace cimport is_tracing

from hal.core.errors import ExecutionError, OutOfRangeError


cdef extern from "numpy/arrayobject.h":
    object PyArray_Empty(int ndim, const int64_t* shape, cnp.dtype stolen, bint fortran)

cnp.import_array()

cdef enum:
    MOST_INPUTS = 7


# The operands of a call, each as one row of items. The output follows the inputs.
cdef struct Rows:
    const Operand* model  # the first that is no scalar
    int64_t items
    int orders  # those of C and Fortran in which all of several dimensions lie
    Operand operands[MOST_INPUTS + 1]  # a captured scalar's has no layout
    char* starts[MOST_INPUTS + 1]
    int64_t steps[MOST_INPUTS + 1]
    double scalars[MOST_INPUTS]


cdef inline bint add_array(Rows* rows, int index, object value, int flags) noexcept:
    if not (cnp.PyArray_CheckExact(value) and cnp.PyArray_CHKFLAGS(<cnp.ndarray>value, flags)):
        return False
    cdef Operand* operand = rows.operands + index
    cdef int axis
    describe_layout(operand, <cnp.ndarray>value)
    rows.starts[index] = <char*>operand.address
    if ndim_of(operand) == 0:
        rows.steps[index] = 0
        return not flags & cnp.NPY_ARRAY_WRITEABLE
    if ndim_of(operand) == 1:
        rows.steps[index] = steps_of(operand)[0]
    else:
        rows.steps[index] = itemsize_of(operand)
        rows.orders &= cnp.PyArray_FLAGS(<cnp.ndarray>value)
    if rows.model == NULL:
        rows.model = operand
        for axis in range(ndim_of(operand)):
            rows.items *= extents_of(operand)[axis]
    elif ndim_of(operand) != ndim_of(rows.model):
        return False
    for axis in range(ndim_of(operand)):
        if extents_of(operand)[axis] != extents_of(rows.model)[axis]:
            return False
    return rows.orders != 0


cdef inline bint suits(Rows* rows, Loop loop, int index) noexcept:
    cdef PyObject* dtype = <PyObject*>descr_of(rows.operands + index)
    return dtype == loop.dtypes[index] or is_same_number(dtype, loop.dtypes[index])


cdef inline bint spares_input(const Rows* rows, int output, int index) noexcept:
    """Whether a dense output is the same items as an input, or shares no byte with it."""
    cdef int64_t reach = (rows.items - 1) * rows.steps[index]
    cdef const char* start = rows.starts[index]
    if rows.operands[index].layout == NULL:
        return True
    return (start == rows.starts[output] and rows.steps[index] == rows.steps[output]
            and itemsize_of(rows.operands + index) == rows.steps[output]
            or start + min(reach, 0) >= rows.starts[output] + rows.operands[output].size
            or start + max(reach, 0) + itemsize_of(rows.operands + index) <= rows.starts[output])


cdef object make_like(const Rows* rows, cnp.dtype dtype, MakeOutput make_output):
    if rows.orders & cnp.NPY_ARRAY_C_CONTIGUOUS:
        return make_output(None, ndim_of(rows.model), extents_of(rows.model), dtype)
    Py_INCREF(dtype)
    return PyArray_Empty(ndim_of(rows.model), extents_of(rows.model), dtype, True)


cdef int call_loop(Rows* rows, Loop loop) except -1:
    cdef char message[MESSAGE_SIZE]
    cdef Call call
    cdef KernelFunction function = loop.routine.function
    cdef int status, flags
    open_call(&call, rows.starts, message)
    call.end[0] = rows.items
    call.steps = rows.steps
    call.state = loop.routine.state
    if loop.follows_errstate:
        take_flags(ANY_FLAG)
    if loop.routine.is_serial:
        with nogil:
            status = function(&call)
    else:
        status = function(&call)
    if PyErr_Occurred() != NULL:
        return -1
    if status:
        kind = OutOfRangeError if status == INDEX_STATUS else ExecutionError
        raise kind(explain_status(message, status).decode("utf-8", "replace"))
    flags = fetestexcept(ANY_FLAG) if loop.follows_errstate else 0
    if flags and flags & current_policy(loop).check.watched:
        report_flags_now(loop.encoded_name, flags)
    return 0


cdef object applied_tiny(object function, tuple inputs, object out, MakeOutput make_output):
    cdef PyObject* types[MOST_INPUTS]
    cdef Rows rows
    cdef int index, count = min(len(inputs), MOST_INPUTS + 1)
    if count > MOST_INPUTS or is_tracing():
        return None
    rows.model, rows.items = NULL, 1
    rows.orders = cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_F_CONTIGUOUS
    for index in range(count):
        value = inputs[index]
        if add_array(&rows, index, value, cnp.NPY_ARRAY_ALIGNED):
            types[index] = <PyObject*>descr_of(rows.operands + index)
            if not cnp.PyArray_ISNUMBER(<cnp.ndarray>value):
                return None
        elif is_known_by_class(value):
            types[index] = <PyObject*>Py_TYPE(value)
            rows.operands[index].layout = NULL
            rows.starts[index], rows.steps[index] = <char*>(rows.scalars + index), 0
        else:
            return None
    if rows.model == NULL or rows.items == 0:
        return None

    cdef Loop loop = find_loop(function, types, count)
    for index in range(count):
        if rows.operands[index].layout != NULL:
            if not suits(&rows, loop, index):
                return None
        elif not store_quickly(rows.starts[index], <cnp.dtype>loop.dtypes[index], inputs[index]):
            loop = constant_comparison(function, loop, inputs)
            if loop is None:
                return None
    cdef int64_t cost = measured_cost(&loop.routine, rows.items)
    # NumPy too keeps the GIL for a few items of any ufunc.
    if not (cost >= 0 and is_brief(cost) and (loop.routine.bounded or loop.routine.is_ufunc)
            and len(loop.output_dtypes) == 1):
        return None
    rows.steps[count] = loop.routine.itemsizes[count]
    if out is None:
        out = make_like(&rows, <cnp.dtype>loop.dtypes[count], make_output)
        rows.starts[count] = cnp.PyArray_BYTES(<cnp.ndarray>out)
    else:
        if not (add_array(&rows, count, out, cnp.NPY_ARRAY_ALIGNED | cnp.NPY_ARRAY_WRITEABLE)
                and suits(&rows, loop, count)
                and rows.steps[count] == loop.routine.itemsizes[count]):
            return None
        for index in range(count):
            if not spares_input(&rows, count, index):
                return None
    call_loop(&rows, loop)
    return out
