"""Turns the arrays and buffers of other libraries into operands, without copying them."""
cimport cython
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_FULL_RO, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from libc.stdint cimport uint64_t
from libc.string cimport strchr

from hal.core.bits cimport ANY_ACCESS, ANY_MEMORY_TYPE, ANY_USAGE, READ
from hal.core.command cimport MOST_DIMENSIONS
from hal.core.dlpack cimport DLTensor, array_on_tensor, export_tensor, stood_in_for
from hal.core.memory cimport adopted_array, hold, owner_of
from hal.core.tensors cimport adopt_tensor, convert_with_torch, is_tensor, TensorStorage

import sys
from array import array as flat_array
from collections.abc import Sequence

import numpy as np

from hal.core.errors import FailedPreconditionError, HalError, InvalidArgumentError

cnp.import_array()

cdef dict loaded_modules = sys.modules
cdef tuple FLAT_SEQUENCES = (range, bytearray, memoryview, flat_array)
cdef object PLAIN_UFUNC = np.ndarray.__array_ufunc__
cdef object PLAIN_FUNCTION = np.ndarray.__array_function__


@cython.final
@cython.no_gc_clear
cdef class Exported(Memory):
    """Another object's bytes."""

    def __dealloc__(self):
        PyBuffer_Release(&self.export)


cdef bint is_plain_bytes(Py_buffer* export) noexcept:
    cdef const char* code = export.format
    if export.ndim != 1 or export.itemsize != 1 or not PyBuffer_IsContiguous(export, b"C"):
        return False
    if code == NULL:
        return True
    if code[0] and strchr("@=<>!", code[0]):
        code += 1
    return code[0] in b"Bc" and code[1] == 0


cdef object adopt_export(object operand, const char* name):
    cdef Exported memory = Exported.__new__(Exported)
    try:
        PyObject_GetBuffer(operand, &memory.export, PyBUF_FULL_RO)
    except HalError:
        raise
    except ValueError as error:  # how a closed mmap or a released memoryview says so
        raise FailedPreconditionError(f"{name.decode()} has no memory: {error}") from error
    except BufferError as error:
        if hasattr(operand, "__dlpack__"):  # the buffer protocol has no bfloat16
            return adopt_dlpack(operand, name)
        raise TypeError(f"{name.decode()} does not export its memory: {error}") from error
    if not is_plain_bytes(&memory.export):
        try:
            view = memoryview(operand)
            return adopted_array(np.asarray(view), view)
        except (BufferError, RuntimeError, ValueError) as error:
            raise TypeError(f"{name.decode()} has items that NumPy cannot read: {error}") from error
    memory.address = <uint64_t>memory.export.buf
    memory.size = memory.export.len
    memory.type_bits = ANY_MEMORY_TYPE
    memory.access_bits = READ if memory.export.readonly else ANY_ACCESS
    memory.usage_bits = ANY_USAGE
    return memory


cdef cnp.ndarray adopt_dlpack(object operand, const char* name):
    cdef DLTensor described
    cdef bint writable
    try:
        capsule = export_tensor(operand, name, &described, &writable)
    except BufferError as error:
        raise TypeError(f"{name.decode()} does not export its memory: {error}") from error
    return array_on_tensor(&described, writable, capsule, name)


cdef object adopt(object operand, const char* name):
    cdef cnp.ndarray array
    if cnp.PyArray_CheckExact(operand):
        return operand
    if cnp.PyArray_Check(operand):
        require_plain_subclass(operand, name)
        # np.asarray would skip to the base, and a subclass may own the memory.
        return adopted_array(operand, hold(operand))
    if isinstance(operand, cnp.generic):
        array = np.array(operand)
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        return array
    if PyObject_CheckBuffer(operand):
        return adopt_export(operand, name)
    if is_tensor(operand):
        return adopt_tensor(operand, name)
    if hasattr(type(operand), "__dlpack__") and hasattr(type(operand), "__dlpack_device__"):
        return adopt_dlpack(operand, name)
    raise TypeError(f"{name.decode()} must be a Buffer, an array, or an object with the buffer "
                    f"protocol or DLPack, not {type(operand).__name__}{suggest_array(operand)}")


cdef bint is_array(object value) except -1:
    return not value.dtype.hasobject if cnp.PyArray_Check(value) else is_tensor(value)


cdef str suggest_array(object value):
    if hasattr(type(value), "to_numpy"):  # pandas, xarray and their like
        return ": pass its .to_numpy(), which drops its labels"
    return ": np.asarray gives it a dtype" if isinstance(value, (list, tuple, float, int)) else ""


cdef int require_plain_subclass(object array, const char* name) except -1:
    kind = type(array)
    if "numpy.ma" in loaded_modules and isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name.decode()} has a masked array, whose mask would be lost: "
                        "pass its .data or .filled()")
    if kind.__array_ufunc__ is not PLAIN_UFUNC or kind.__array_function__ is not PLAIN_FUNCTION:
        raise TypeError(
            f"{name.decode()} has a {kind.__name__}, which changes what NumPy's functions do, so "
            "its bytes are not all of its meaning: pass np.asarray(x) for the bare numbers, or "
            "x.to_value(unit) for a quantity")
    return 0


cdef int collect_arrays(object value, list arrays, const char* name, int depth) except -1:
    if cnp.PyArray_Check(value):
        if not cnp.PyArray_CheckExact(value):
            require_plain_subclass(value, name)
        if cnp.PyArray_TYPE(<cnp.ndarray>value) != cnp.NPY_OBJECT:
            arrays.append(value)
            return 0
        value = value.flat
    elif not isinstance(value, (list, tuple)):
        if cnp.PyArray_IsAnyScalar(value):
            return 0
        if hasattr(type(value), "__array_ufunc__"):  # it may hide a mask or a unit of its own
            raise TypeError(f"{name.decode()} has a {type(value).__name__}, whose numbers are not "
                            f"all of its meaning{suggest_array(value) or ': pass np.asarray(x)'}")
        if not isinstance(value, Sequence) or isinstance(value, FLAT_SEQUENCES):
            return 0
    if depth > MOST_DIMENSIONS:
        raise InvalidArgumentError(f"{name.decode()} is nested more than {MOST_DIMENSIONS} deep")
    for item in value:
        if type(item) is not float and type(item) is not int:
            collect_arrays(item, arrays, name, depth + 1)
    return 0


cdef list arrays_within(object value, const char* name):
    cdef list arrays = []
    collect_arrays(value, arrays, name, 0)
    return arrays


cdef int require_plain(object value, const char* name) except -1:
    return collect_arrays(value, [], name, 0)


cdef cnp.ndarray literal_to_array(object value, object dtype, const char* name):
    require_plain(value, name)
    array = np.array(value, dtype, subok=True)  # an object's __array__ may give a subclass too
    return array if cnp.PyArray_CheckExact(array) else adopt(array, name)


cdef cnp.ndarray convert_for(cnp.ndarray dst, object value):
    # torch and ml_dtypes round and overflow differently, so the owner of `dst` decides.
    format_name = stood_in_for(dst.descr)
    if cnp.PyArray_ISUSERDEF(dst) and isinstance(<object>owner_of(dst), TensorStorage):
        format_name = dst.descr.name
    given = adopt_tensor(value, "pattern") if is_tensor(value) else value
    if format_name is not None and getattr(given, "dtype", None) != dst.descr:
        require_plain(value, "pattern")
        return convert_with_torch(value, format_name).copy()
    if not cnp.PyArray_IsAnyScalar(given):
        return literal_to_array(given, dst.descr, "pattern")
    item = np.zeros((), dst.descr)  # np.array would cast a scalar that assignment refuses
    item[()] = given
    return item
