"""torch tensors as operands: their memory, and what autograd must know of its use."""
cimport cython
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport uint64_t

from hal.core.dlpack cimport (
    DL_COMPLEX, Describe, DLTensor, array_on_tensor, export_tensor, find_describe,
)
from hal.core.storage_pins cimport pin_storage, release_pin

import sys

from hal.core.errors import FailedPreconditionError, InvalidArgumentError, PermissionDeniedError

cnp.import_array()


@cython.final
cdef class TensorStorage(Revocable):
    """The bytes of one tensor."""

    def __dealloc__(self):
        release_pin(self.pinned)

    cdef int check(self) except -1:
        if self.start == self.end:
            return 0
        require_in_place(self)
        if not self.is_detached and self.tensor.requires_grad:
            require_no_grad("a tensor that was recorded or wrapped earlier")
        return 0

    cdef int begin_write(self) except -1:
        if not torch.is_inference(self.tensor):
            torch.increment_version(self.tensor)  # or backward() would use the new values
        elif not torch.module.is_inference_mode_enabled():
            raise PermissionDeniedError("an inference tensor may be written only under "
                                        "torch.inference_mode(): write to its clone()")
        return 0

    cdef bint pin(self, WatchedAddress* watched) except -1:
        cdef Pin* pin
        if self.start == self.end:
            return False
        with cython.critical_section(self):
            watched[0] = self.watched
        if watched.current == NULL:
            require_in_place(self)
            pin = pin_storage(self.storage, watched)
            with cython.critical_section(self):  # another thread may have pinned it too
                self.pinned, pin, self.watched = pin, self.pinned, watched[0]
            release_pin(pin)
        return True


@cython.final
@cython.internal
cdef class Torch:
    """What hal uses of torch, which it never imports itself."""

    cdef object module
    cdef object tensor_class
    cdef Describe describe
    # Looking these up on each call would cost as much as calling them.
    cdef object is_negated
    cdef object is_inference
    cdef object increment_version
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
        try:
            tensor_class, storage_class = module.Tensor, module.UntypedStorage
            functions = (tensor_class.is_neg, tensor_class.is_inference,
                         module.autograd.graph.increment_version, tensor_class.untyped_storage,
                         storage_class.data_ptr, storage_class.nbytes)
        except AttributeError:  # it is still being imported
            return False
        if not isinstance(tensor_class, type):
            return False
        describe = find_describe(tensor_class)
        with cython.critical_section(torch):
            if torch.tensor_class is None:
                (torch.is_negated, torch.is_inference, torch.increment_version, torch.storage_of,
                 torch.storage_address, torch.storage_size) = functions
                torch.module, torch.tensor_class, torch.describe = module, tensor_class, describe
    return PyObject_TypeCheck(operand, <PyTypeObject*>tensor_class)


cdef bint is_backed(TensorStorage owner) except -1:
    cdef uint64_t first = torch.storage_address(owner.storage)
    cdef uint64_t size = torch.storage_size(owner.storage)
    return first != 0 and first <= owner.start and owner.end <= first + size


cdef int require_in_place(TensorStorage owner) except -1:
    if not (is_backed(owner) and <uint64_t>owner.tensor.data_ptr() == owner.start):
        raise FailedPreconditionError(
            "torch has replaced the memory of a tensor since hal was given it, as resize_, set_ "
            "and share_memory_ do: pass, record or wrap the tensor again")
    return 0


cdef int require_no_grad(const char* name) except -1:
    if torch.module.is_grad_enabled():
        raise PermissionDeniedError(
            f"{name.decode()} requires grad, and autograd cannot follow hal, so gradients would be "
            "lost: pass its detach(), or call hal under torch.no_grad()")
    return 0


cdef cnp.ndarray adopt_tensor(object tensor, const char* name):
    cdef DLTensor described
    cdef bint writable
    cdef int axis
    cdef TensorStorage owner = TensorStorage.__new__(TensorStorage)
    if tensor.requires_grad:
        require_no_grad(name)
        owner.is_detached = True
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
    cdef cnp.ndarray array = array_on_tensor(&described, True, owner, name)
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
    if not is_backed(owner):
        raise InvalidArgumentError(f"{name.decode()} is a tensor that is larger than its storage")
    return array


cdef cnp.ndarray convert_with_torch(object value, str format_name):
    if not hasattr(torch.module, format_name):
        raise TypeError(f"converting {value!r} to {format_name} needs the ml_dtypes package")
    dtype = getattr(torch.module, format_name)
    if is_tensor(value):
        return adopt_tensor(value.to(dtype), "pattern")
    return adopt_tensor(torch.module.tensor(value, dtype=dtype, device="cpu"), "pattern")
