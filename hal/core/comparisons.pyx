"""Comparisons with a Python int that is out of range, which NumPy answers without looking."""
import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memset

from hal.core.loop cimport Loop
from hal.core.scalars cimport store_quickly
from hal.native.kernel cimport Call

cnp.import_array()

cdef enum:
    LESS = 1
    EQUAL = 2
    GREATER = 4
    INTEGER_TYPES = cnp.NPY_ULONGLONG + 1

# The orders of its inputs for which each comparison is true.
cdef dict TRUE_ORDERS = {
    np.equal: EQUAL, np.not_equal: LESS | GREATER, np.less: LESS, np.less_equal: LESS | EQUAL,
    np.greater: GREATER, np.greater_equal: GREATER | EQUAL,
}
# By true orders, type number and answer. Threads that race to fill an entry make equal loops.
cdef list constant_loops = [None] * (8 * INTEGER_TYPES * 2)


cdef int write_answer(const Call* call) noexcept nogil:
    cdef char* out = <char*>call.bindings[2]
    cdef char answer = call.state != NULL
    cdef int64_t index
    if call.steps[2] == 1:
        memset(out, answer, call.end[0])
    else:
        for index in range(call.end[0]):
            out[index * call.steps[2]] = answer
    return 0


cdef int order_of(cnp.dtype dtype, object first, object second) except -1:
    """Return how the inputs compare if that is the same for every item, else 0."""
    cdef char[8] unused
    if type(first) is int and type(second) is int:
        return LESS if first < second else GREATER if first > second else EQUAL
    if type(first) is int and not store_quickly(unused, dtype, first):
        return LESS if first < 0 else GREATER
    if type(second) is int and not store_quickly(unused, dtype, second):
        return GREATER if second < 0 else LESS
    return 0


cdef Loop constant_comparison(object function, Loop loop, tuple inputs):
    cdef cnp.dtype dtype = <cnp.dtype>loop.dtypes[0]
    if not (loop.routine.is_ufunc and cnp.PyTypeNum_ISINTEGER(dtype.type_num)):
        return None
    cdef int true_orders = TRUE_ORDERS.get(function, 0)
    cdef int order = order_of(dtype, inputs[0], inputs[1]) if true_orders else 0
    if not order:
        return None
    cdef bint answer = true_orders & order != 0
    cdef int key = (true_orders * INTEGER_TYPES + dtype.type_num) * 2 + answer
    constant = constant_loops[key]
    if constant is None:
        constant = constant_loops[key] = Loop(loop.name, <uintptr_t>write_answer, answer,
                                              loop.input_dtypes, [np.bool_], None, bounded=True)
    return <Loop>constant
