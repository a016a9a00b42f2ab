"""Reads DLPack tensors. np.from_dlpack would refuse bfloat16 and the 8-bit floats."""
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int64_t

from hal.core.command cimport MOST_DIMENSIONS
from hal.native.ndarray cimport array_on

from importlib import import_module
from importlib.util import find_spec

import numpy as np

from hal.core.errors import InvalidArgumentError

cnp.import_array()

cdef enum:
    CPU = 1
    CUDA_HOST = 3
    ROCM_HOST = 11
    READ_ONLY = 1
    IS_COPIED = 2

cdef dict NUMPY_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex"}
# By (code, bits, lanes), with the names that torch and ml_dtypes share.
cdef dict OTHER_FORMATS = {
    (4, 16, 1): "bfloat16",
    (5, 32, 1): "complex32",
    (7, 8, 1): "float8_e3m4",
    (8, 8, 1): "float8_e4m3",
    (9, 8, 1): "float8_e4m3b11fnuz",
    (10, 8, 1): "float8_e4m3fn",
    (11, 8, 1): "float8_e4m3fnuz",
    (12, 8, 1): "float8_e5m2",
    (13, 8, 1): "float8_e5m2fnuz",
    (14, 8, 1): "float8_e8m0fnu",
    (17, 4, 2): "float4_e2m1fn_x2",
}
cdef dict known_dtypes = {}
cdef dict stand_ins = {}
cdef long double nowhere  # what an empty tensor without an address points to


cdef object choose_dtype(int code, int bits, int lanes, const char* name):
    """Return NumPy's dtype, or that of ml_dtypes, or else opaque items that bear the name."""
    if (code, bits, lanes) == (6, 8, 1):
        return np.dtype(np.bool_)
    # NumPy's float128 and complex256 are padded long doubles, not IEEE quadruples.
    if code in NUMPY_KINDS and lanes == 1 and bits <= (128 if code == DL_COMPLEX else 64):
        kind = getattr(np, f"{NUMPY_KINDS[code]}{bits}", None)
        if kind is not None:
            return np.dtype(kind)
    label = OTHER_FORMATS.get((code, bits, lanes))
    if label is None:
        raise TypeError(f"{name.decode()} has an unknown DLPack dtype: code {code}, "
                        f"{bits} bits, {lanes} lanes")
    if find_spec("ml_dtypes") and hasattr(import_module("ml_dtypes"), label):
        return np.dtype(getattr(import_module("ml_dtypes"), label))
    dtype = np.dtype([(label, f"V{bits * lanes // 8}")])
    stand_ins[dtype] = label
    return dtype


cdef str stood_in_for(cnp.dtype dtype):
    return stand_ins.get(dtype) if stand_ins and dtype.type_num == cnp.NPY_VOID else None


cdef int require_host(int device_type, const char* name) except -1:
    if device_type not in (CPU, CUDA_HOST, ROCM_HOST):
        raise TypeError(f"{name.decode()} is on DLPack device type {device_type}, "
                        "not in host memory: move it to the CPU first")
    return 0


cdef cnp.ndarray array_on_tensor(const DLTensor* tensor, bint writable, object owner,
                                 const char* name):
    cdef cnp.npy_intp strides[MOST_DIMENSIONS]
    cdef int axis
    require_host(tensor.device_type, name)
    if not 0 <= tensor.ndim <= MOST_DIMENSIONS:
        raise InvalidArgumentError(
            f"{name.decode()} has {tensor.ndim} dimensions; the limit is {MOST_DIMENSIONS}")
    key = tensor.code | tensor.bits << 8 | (tensor.lanes ^ <int64_t>1) << 16
    found = known_dtypes.get(key)
    if found is None:
        found = known_dtypes[key] = choose_dtype(tensor.code, tensor.bits, tensor.lanes, name)
    cdef cnp.dtype dtype = <cnp.dtype>found
    if tensor.strides != NULL:
        for axis in range(tensor.ndim):
            strides[axis] = tensor.strides[axis] * dtype.itemsize
    cdef cnp.ndarray array = array_on(
        <char*>&nowhere if tensor.data == NULL else tensor.data + tensor.byte_offset, dtype,
        tensor.ndim, <cnp.npy_intp*>tensor.shape, NULL if tensor.strides == NULL else &strides[0],
        cnp.NPY_ARRAY_WRITEABLE if writable else 0, owner)
    if tensor.data == NULL and cnp.PyArray_SIZE(array):
        raise TypeError(f"{name.decode()} is a tensor with no memory behind it")
    return array


cdef object export_tensor(object exporter, const char* name, DLTensor* tensor, bint* writable):
    cdef DLManagedTensorVersioned* managed
    require_host(exporter.__dlpack_device__()[0], name)
    try:
        capsule = exporter.__dlpack__(max_version=(1, 1), copy=False)
    except TypeError:  # the protocol's way to tell an exporter older than version 1
        capsule = exporter.__dlpack__()
    # The capsule keeps its name, so that its own destructor releases the tensor.
    if PyCapsule_IsValid(capsule, "dltensor"):
        tensor[0] = (<DLTensor*>PyCapsule_GetPointer(capsule, "dltensor"))[0]
        writable[0] = False  # it cannot say; NumPy assumes the same
        return capsule
    if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
        raise TypeError(f"{name.decode()}.__dlpack__() returned {capsule!r}, not a DLPack capsule")
    managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
    if managed.major != 1:
        raise TypeError(f"{name.decode()} exports DLPack {managed.major}; hal reads version 1")
    if managed.flags & IS_COPIED:
        raise TypeError(f"{name.decode()} exports a copy of its memory, not the memory itself")
    tensor[0] = managed.tensor
    writable[0] = not managed.flags & READ_ONLY
    return capsule


cdef Describe find_describe(object kind) except? NULL:
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        return NULL
    cdef DLPackExchangeAPI* api = <DLPackExchangeAPI*>PyCapsule_GetPointer(
        capsule, "dlpack_exchange_api")
    while api != NULL and api.major != 1:
        api = api.older
    return NULL if api == NULL else api.describe
