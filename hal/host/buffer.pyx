"""A buffer in host memory."""
cimport cython
from cpython.object cimport PyTypeObject

from hal.core cimport operand
from hal.core.buffer cimport Buffer
from hal.host.memory cimport release_block


@cython.final
cdef class Ledger:
    """Counts the bytes in one allocator's buffers."""


@cython.final
@cython.no_gc_clear
cdef class HostBuffer(Buffer):
    """A buffer in host memory. Get one from `hal.device().allocator`."""

    def __dealloc__(self):
        if self.ledger is not None:
            add_live_bytes(self.ledger, -self.size)
        release_block(&self.block)

    def __sizeof__(self):
        """Count the bytes too: Dask decides by this when to spill."""
        return object.__sizeof__(self) + self.size

    cdef Buffer new_span(self):
        return HostBuffer.__new__(HostBuffer)


cdef extern from *:
    """
    static int hal_own_method(PyTypeObject *kind, const char *name, PyObject *inherited) {
        PyObject *own = PyDescr_NewMethod(kind, ((PyMethodDescrObject *)inherited)->d_method);
        int status = own ? PyDict_SetItemString(kind->tp_dict, name, own) : -1;
        Py_XDECREF(own);
        PyType_Modified(kind);
        return status;
    }
    """
    int hal_own_method(PyTypeObject* kind, const char* name, object inherited) except -1

operand.host_buffer_type = <PyTypeObject*>HostBuffer

# CPython specializes the call of a built-in method only on the very class that defines it.
for name in "copy_from", "fill", "read", "read_into", "subspan", "write":
    hal_own_method(<PyTypeObject*>HostBuffer, name.encode(), getattr(Buffer, name))
