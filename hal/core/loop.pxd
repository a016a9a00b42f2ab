cimport cython
from cpython.object cimport PyObject

from hal.core.routine cimport MOST_OPERANDS, Routine
from hal.core.watch cimport Watch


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
    cdef Watch watch  # None unless the code was compiled from values that can change
    cdef object policy  # of its last use; its critical section guards it


# Each of `types` is a dtype, or the class of a Python scalar or of a NumPy number.
cdef Loop find_loop(object function, PyObject** types, int count)
