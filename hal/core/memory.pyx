"""The kinds of operand that hal defines, as far as validation needs to know them."""
cimport cython
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport INT64_MAX

from hal.core.checks cimport refuse_range, to_size
from hal.core.command cimport MOST_DIMENSIONS
from hal.native.ndarray cimport array_on

import numpy as np

from hal.core.errors import InvalidArgumentError, OutOfRangeError

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type, cnp.dtype, int, const cnp.npy_intp*, const cnp.npy_intp*,
                                void*, int, void*)
    bint PyDataType_REFCHK(cnp.dtype)
    int PyArray_DescrConverter(object, cnp.PyArray_Descr** converted) except 0


cdef extern from *:
    """
    #define hal_counts_exports(object) \\
        (Py_TYPE(object)->tp_as_buffer && Py_TYPE(object)->tp_as_buffer->bf_releasebuffer)
    """
    bint counts_exports "hal_counts_exports"(PyObject*)


cdef class Memory:
    """Untyped bytes."""

    def __init__(self, *args, **kwargs):
        raise TypeError("buffers come from an allocator: call device.allocator.allocate(size)")


@cython.final
cdef class Slot:
    """An operand that is supplied on each run."""

    def __init__(self, *args, **kwargs):
        raise TypeError("slots come from CommandBuffer.slot")


@cython.final
cdef class BufferView:
    """A typed operand on a buffer of any device, or on a slot. It takes basic slicing."""

    def __cinit__(self, key=None):
        if key is not Slot:
            raise TypeError("views come from Buffer.view and CommandBuffer.slot")

    @property
    def dtype(self):
        """The type of its items."""
        return self.layout.dtype

    @property
    def shape(self):
        """The number of items along each axis."""
        return (<object>self.layout).shape

    @property
    def strides(self):
        """The bytes between items along each axis."""
        return (<object>self.layout).strides

    @property
    def ndim(self):
        """The number of axes."""
        return self.layout.ndim

    @property
    def size(self):
        """The number of items."""
        return cnp.PyArray_SIZE(self.layout)

    @property
    def nbytes(self):
        """The bytes in its items."""
        return cnp.PyArray_NBYTES(self.layout)

    @property
    def T(self):
        """The view with its axes reversed."""
        return self.transpose()

    def transpose(self, *axes):
        """Return the view with its axes permuted, as ndarray.transpose does."""
        return view_on(self.source, self.layout.transpose(*axes))

    def reshape(self, *shape):
        """Return a C-contiguous view with another shape."""
        if not cnp.PyArray_IS_C_CONTIGUOUS(self.layout):
            raise InvalidArgumentError("only a C-contiguous view can be reshaped")
        return view_on(self.source, self.layout.reshape(*shape))

    def __len__(self):
        return len(self.layout)

    def __getitem__(self, key):
        # Anything but basic indexing would make NumPy read the layout's memory.
        cdef list parts = [to_basic_index(part)
                           for part in (key if isinstance(key, tuple) else (key,))]
        if not any([part is Ellipsis for part in parts]):
            parts.append(Ellipsis)
        try:
            return view_on(self.source, self.layout[tuple(parts)])
        except IndexError as error:
            raise OutOfRangeError(str(error)) from None

    # Python's own answers, by identity and by length, would pass for NumPy's, item by item.
    def __eq__(self, other):
        raise TypeError(f"{self!r} has no values to compare in Python: apply np.equal to it")

    def __bool__(self):
        raise TypeError(f"{self!r} has no value in Python, and so is neither true nor false")

    def __hash__(self):
        return object.__hash__(self)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a BufferView is an operand for hal only: copy it into an array")

    def __repr__(self):
        if not isinstance(self.source, Slot):
            source = repr(self.source)
        elif (<Slot>self.source).name is None:
            source = "a temporary"
        else:
            source = f"slot {(<Slot>self.source).name!r}"
        return f"<hal.BufferView {self.dtype} {self.shape} of {source}>"


cdef class Revocable:
    """Bytes that must be checked again before each run."""

    cdef int check(self) except -1:
        return 0

    cdef int begin_write(self) except -1:
        return 0

    cdef bint pin(self, WatchedAddress* watched) except -1:
        return False


@cython.final
cdef class Adopted:
    """Keeps another object's bytes alive for an array."""


cdef cnp.ndarray adopted_array(cnp.ndarray array, object owner):
    cdef Adopted base = Adopted.__new__(Adopted)
    base.owner = owner
    return array_on(array.data, array.descr, array.ndim, array.shape, array.strides,
                    cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE, base)


cdef object to_basic_index(object part):
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    if not PyIndex_Check(part) or isinstance(part, bool):
        raise TypeError(f"a view takes integers, slices, None and ..., not {type(part).__name__}")
    return int(PyNumber_Index(part))


cdef BufferView view_on(object source, cnp.ndarray layout):
    cdef BufferView view = BufferView.__new__(BufferView, Slot)
    view.source = source
    view.layout = layout
    return view


cdef cnp.ndarray new_layout(uint64_t address, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape,
                            const cnp.npy_intp* strides):
    Py_INCREF(dtype)  # NumPy takes this reference
    # Given a null pointer, which only empty memory has, NumPy would allocate.
    return PyArray_NewFromDescr(np.ndarray, dtype, ndim, shape, strides,
                                <void*>(address if address else 64), 0, NULL)


cdef BufferView new_view(object source, uint64_t address, cnp.dtype dtype, tuple shape):
    cdef cnp.npy_intp extents[MOST_DIMENSIONS]
    cdef int axis
    for axis in range(len(shape)):
        extents[axis] = shape[axis]
    return view_on(source, new_layout(address, dtype, len(shape), extents, NULL))


cdef cnp.dtype to_dtype(object dtype):
    cdef cnp.PyArray_Descr* converted
    PyArray_DescrConverter(dtype, &converted)
    cdef cnp.dtype result = <cnp.dtype>converted
    Py_DECREF(result)  # the converter's reference
    if PyDataType_REFCHK(result):
        raise TypeError(f"dtype {result} holds pointers, which hal cannot move")
    return result


cdef tuple to_shape(object shape):
    if not isinstance(shape, (tuple, list, range)) and not getattr(shape, "ndim", 0):
        return (to_size(shape, "shape"),)
    if len(shape) > MOST_DIMENSIONS:
        refuse_range("the number of dimensions", len(shape), MOST_DIMENSIONS)
    return tuple([to_size(extent, "a dimension") for extent in tuple(shape)[:MOST_DIMENSIONS]])


cdef int64_t size_of(tuple shape, cnp.dtype dtype) except -1:
    size = <object>dtype.itemsize
    for extent in shape:
        size *= extent
    if size > INT64_MAX:
        raise OutOfRangeError(f"shape {shape} of {dtype} needs {size} bytes, past 2**63 - 1")
    return size


cdef object hold(object operand):
    owner = <object>owner_of(operand)
    cdef PyObject* root = <PyObject*>owner
    while root != NULL and cnp.PyArray_Check(<object>root):
        root = base_of(root)
    # np.ndarray(buffer=...) and np.memmap hold an exporter, but no export that would stop a resize.
    if root != NULL and counts_exports(root):
        return owner, memoryview(<object>root)
    return owner
