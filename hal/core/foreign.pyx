"""Turns the arrays and buffers of other libraries into operands, without copying them."""
cimport cython
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_FULL_RO, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport uint64_t
from libc.string cimport strchr

from hal.core.bits cimport ANY_ACCESS, ANY_MEMORY_TYPE, ANY_USAGE, READ
from hal.core.dlpack cimport (
    DL_COMPLEX, Describe, DLTensor, array_on_tensor, export_tensor, find_describe, stood_in_for,
)
from hal.core.memory cimport hold, Memory, Revocable
from hal.native.ndarray cimport array_on

import sys

import numpy as np

from hal.core.errors import FailedPreconditionError, HalError, InvalidArgumentError

cnp.import_array()


@cython.final
@cython.internal
cdef class Exported(Memory):
    """Plain bytes, held through the buffer protocol."""

    cdef Py_buffer export

    def __dealloc__(self):
        PyBuffer_Release(&self.export)


@cython.final
@cython.internal
@cython.no_gc  # it is mostly reached through ndarrays, which the collector does not enter
cdef class TensorStorage(Revocable):
    """Keeps a torch tensor's storage alive. torch may still move or free the bytes in it."""

    cdef object tensor
    cdef object storage
    cdef uint64_t start
    cdef uint64_t end

    cdef bint is_backed(self) except -1:
        cdef uint64_t first = torch.storage_address(self.storage)
        cdef uint64_t size = torch.storage_size(self.storage)
        return first != 0 and first <= self.start and self.end <= first + size

    cdef int check(self) except -1:
        if self.start != self.end and not (
                self.is_backed() and <uint64_t>self.tensor.data_ptr() == self.start):
            raise FailedPreconditionError(
                "torch has replaced the memory of a tensor since hal was given it, as resize_, "
                "set_ and share_memory_ do: record or wrap the tensor again")
        return 0


@cython.final
@cython.internal
cdef class Torch:
    """What hal uses of torch, which it never imports itself."""

    cdef object module
    cdef object tensor_class
    cdef Describe describe
    # Unbound methods: looking them up on each tensor would cost as much as calling them.
    cdef object is_negated
    cdef object storage_of
    cdef object storage_address
    cdef object storage_size


cdef dict loaded_modules = sys.modules
cdef Torch torch = Torch.__new__(Torch)


cdef bint is_tensor(object operand) except -1:
    with cython.critical_section(torch):
        tensor_class = torch.tensor_class
    if tensor_class is None:
        module = loaded_modules.get("torch")
        if module is None:
            return False
        tensor_class = getattr(module, "Tensor", None)
        storage_class = getattr(module, "UntypedStorage", None)
        if not isinstance(tensor_class, type) or storage_class is None:  # perhaps mid-import
            return False
        describe = find_describe(tensor_class)
        methods = (tensor_class.is_neg, tensor_class.untyped_storage, storage_class.data_ptr,
                   storage_class.nbytes)
        with cython.critical_section(torch):
            if torch.tensor_class is None:
                (torch.is_negated, torch.storage_of, torch.storage_address,
                 torch.storage_size) = methods
                torch.module, torch.tensor_class, torch.describe = module, tensor_class, describe
    return PyObject_TypeCheck(operand, <PyTypeObject*>tensor_class)


cdef cnp.ndarray adopt_tensor(object tensor, const char* name, bint to_write):
    cdef DLTensor described
    cdef bint writable
    cdef int axis
    cdef TensorStorage owner = TensorStorage.__new__(TensorStorage)
    to_write = to_write and not (tensor.requires_grad and torch.module.is_grad_enabled())
    if torch.is_negated(tensor):
        raise InvalidArgumentError(
            f"{name.decode()} is a lazily negated tensor: call resolve_neg() on it first")
    try:
        owner.storage = torch.storage_of(tensor)
        if torch.describe != NULL:
            torch.describe(<void*>tensor, &described)
        else:
            _capsule = export_tensor(tensor.detach(), name, &described, &writable)
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"{name.decode()} is not a dense tensor in host memory: "
                        f"{str(error).splitlines()[0]}") from error
    cdef cnp.ndarray array = array_on_tensor(&described, to_write, owner, name)
    if described.code == DL_COMPLEX and tensor.is_conj():
        raise InvalidArgumentError(
            f"{name.decode()} is a lazily conjugated tensor: call resolve_conj() on it first")
    if cnp.PyArray_SIZE(array) == 0:
        return array
    owner.tensor = tensor
    owner.start = <uint64_t>cnp.PyArray_DATA(array)
    owner.end = owner.start + cnp.PyArray_ITEMSIZE(array)
    for axis in range(described.ndim):  # torch has no negative strides
        owner.end += (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
    if not owner.is_backed():
        raise InvalidArgumentError(f"{name.decode()} is a tensor that is larger than its storage")
    return array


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
            return np.asarray(memoryview(operand))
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
        if "numpy.ma" in loaded_modules and isinstance(operand, np.ma.MaskedArray):
            raise TypeError(f"{name.decode()} is a masked array, whose mask would be lost: "
                            "pass its .data or .filled()")
        # np.asarray would skip to the base, and a subclass may own the memory. NumPy does not
        # look into a tuple.
        array = <cnp.ndarray>operand
        return array_on(array.data, array.descr, array.ndim, array.shape, array.strides,
                        cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE, (hold(array),))
    if isinstance(operand, cnp.generic):
        array = np.array(operand)
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        return array
    if PyObject_CheckBuffer(operand):
        return adopt_export(operand, name)
    if is_tensor(operand):
        return adopt_tensor(operand, name, True)
    if hasattr(type(operand), "__dlpack__") and hasattr(type(operand), "__dlpack_device__"):
        return adopt_dlpack(operand, name)
    hint = ": np.asarray gives it a dtype" if isinstance(operand, (list, tuple, float, int)) else ""
    raise TypeError(f"{name.decode()} must be a Buffer, an array, or an object with the buffer "
                    f"protocol or DLPack, not {type(operand).__name__}{hint}")


cdef str why_read_only(cnp.ndarray array):
    if isinstance((<object>array).base, TensorStorage):
        return ": it requires grad, so write to it under torch.no_grad() or to its detach()"
    return ""


cdef object storable_value(object value, cnp.dtype dtype):
    label = stood_in_for(dtype)
    if is_tensor(value):
        value = adopt_tensor(value, "pattern", False)
    if label is None or getattr(value, "dtype", None) == dtype:
        return value
    if not hasattr(torch.module, label):
        raise TypeError(f"converting {value!r} to {label} needs the ml_dtypes package")
    converted = torch.module.tensor(value, dtype=getattr(torch.module, label), device="cpu")
    return adopt_tensor(converted, "pattern", False)
