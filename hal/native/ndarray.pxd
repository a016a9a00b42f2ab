# What NumPy's own declarations leave out.
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # Takes over a reference to `dtype`.
    object PyArray_NewFromDescr(PyTypeObject* kind, cnp.dtype dtype, int ndim,
                                const cnp.npy_intp* shape, const cnp.npy_intp* strides, void* data,
                                int flags, PyObject* prototype)


cdef inline cnp.ndarray array_on(void* data, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape,
                                 const cnp.npy_intp* strides, int flags, object owner):
    """Return an array on memory that `owner` keeps alive. `data` must not be NULL."""
    Py_INCREF(dtype)
    cdef cnp.ndarray array = <cnp.ndarray>PyArray_NewFromDescr(
        &PyArray_Type, dtype, ndim, shape, strides, data, flags, NULL)
    cnp.set_array_base(array, owner)
    return array
