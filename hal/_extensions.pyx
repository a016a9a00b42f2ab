"""Makes the other compiled modules, which are linked into this one's file, importable."""

import sys
from importlib.machinery import ModuleSpec

from cpython.object cimport PyObject


cdef extern from "Python.h":
    ctypedef struct PyModuleDef
    object PyModule_FromDefAndSpec(PyModuleDef* definition, object spec)
    PyModuleDef* PyModule_GetDef(object module) except NULL
    int PyModule_ExecDef(object module, PyModuleDef* definition) except -1


cdef extern from "module_table.h":  # written by scripts/translate.py
    struct module_entry:
        const char* name
        PyObject* (*define)() except NULL

    const module_entry module_table[]
    const int MODULE_COUNT


cdef dict ordinals = {module_table[i].name.decode(): i for i in range(MODULE_COUNT)}


cdef class Importer:
    """A finder and loader that takes the same two steps as Python's own for extension modules."""

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, origin=__file__) if name in ordinals else None

    def create_module(self, spec):
        cdef int ordinal = ordinals[spec.name]
        return PyModule_FromDefAndSpec(<PyModuleDef*>module_table[ordinal].define(), spec)

    def exec_module(self, module):
        PyModule_ExecDef(module, PyModule_GetDef(module))


sys.meta_path.insert(0, Importer())
