from cpython.object cimport PyTypeObject


cdef extern from *:
    """
    static inline int hal_own_method(PyTypeObject *kind, const char *name, PyObject *inherited) {
        PyObject *own = PyDescr_NewMethod(kind, ((PyMethodDescrObject *)inherited)->d_method);
        int status = own ? PyDict_SetItemString(kind->tp_dict, name, own) : -1;
        Py_XDECREF(own);
        PyType_Modified(kind);
        return status;
    }
    """
    int hal_own_method(PyTypeObject* kind, const char* name, object inherited) except -1


cdef inline int own_method(object kind, str name) except -1:
    """CPython specializes the call of a built-in method only on the very class that defines it."""
    return hal_own_method(<PyTypeObject*>kind, name.encode(), getattr(kind, name))
