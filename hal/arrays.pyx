"""New ndarrays on pooled, aligned memory."""
cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int64_t

from hal.core.captured cimport wait_for_literal
from hal.core.checks cimport to_size, to_wait
from hal.core.command cimport MOST_DIMENSIONS
from hal.core.draft cimport Draft, close_draft, open_immediate_draft
from hal.core.foreign cimport adopt, literal_to_array
from hal.core.guard cimport may_conflict
from hal.core.immediate cimport run_now
from hal.core.memory cimport BufferView, Memory, size_of, to_dtype, to_shape
from hal.core.tensors cimport is_tensor
from hal.core.tiny cimport copied_tiny, filled_tiny
from hal.core.transfers cimport draft_copy, draft_fill
from hal.host.allocator cimport acquire_shared, zero_block
from hal.host.eviction cimport watch_setrlimit
from hal.host.memory cimport CACHE_LINE, Block, acquire_block, refuse_allocation, release_block
from hal.host.shared cimport SharedBlock
from hal.native.ndarray cimport array_on

import numpy as np

from hal.core.errors import InvalidArgumentError

cnp.import_array()


cdef extern from *:
    bint product_overflows "__builtin_mul_overflow"(int64_t, int64_t, int64_t* product)

cdef cnp.dtype FLOAT64 = np.dtype(np.float64)
cdef cnp.dtype UINT8 = np.dtype(np.uint8)
cdef object C_ORDER = "C"


cdef struct Form:
    bint fortran
    bint zero
    bint shared


@cython.final
@cython.internal
@cython.freelist(16)
cdef class PooledMemory:
    """The base of an array: returns its block to the pool."""

    cdef Block block
    cdef int64_t size

    def __dealloc__(self):
        release_block(&self.block)

    def __getbuffer__(self, Py_buffer* export, int flags):
        # NumPy asks for this before it lets an array be made writable again.
        PyBuffer_FillInfo(export, self, self.block.data, self.size, False, flags)


cdef cnp.ndarray allocate(int ndim, const int64_t* shape, cnp.dtype dtype, Form form):
    cdef PooledMemory pooled
    cdef Block* block
    cdef int axis
    cdef int64_t size = dtype.itemsize
    for axis in range(ndim):
        if product_overflows(size, shape[axis], &size):
            size = size_of(tuple([shape[axis] for axis in range(ndim)]), dtype)
            break
    if form.shared:
        owner = acquire_shared(size)
        block = &(<SharedBlock>owner).block
    else:
        owner = pooled = PooledMemory.__new__(PooledMemory)
        block = &pooled.block
        if not acquire_block(block, size, CACHE_LINE):
            refuse_allocation(size)
        pooled.size = size
    if block.is_zero:
        watch_setrlimit()
    if form.zero:
        zero_block(block, size, CACHE_LINE, None)
    return array_on(block.data, dtype, ndim, <cnp.npy_intp*>shape, NULL,
                    cnp.NPY_ARRAY_WRITEABLE | (cnp.NPY_ARRAY_F_CONTIGUOUS if form.fortran else 0),
                    owner)


cdef cnp.ndarray new_array(int ndim, const int64_t* shape, cnp.dtype dtype, bint shared):
    return allocate(ndim, shape, dtype, Form(fortran=False, zero=False, shared=shared))


cdef inline bint is_fortran(object order) except -1:
    if order is C_ORDER:
        return False
    if not isinstance(order, str):
        raise TypeError(f"order must be a str, not {type(order).__name__}")
    if order != "C" and order != "F":
        raise InvalidArgumentError(f'order is {order!r}, but must be "C" or "F"')
    return order == "F"


cdef cnp.ndarray allocate_shaped(object shape, object dtype, Form form):
    cdef int64_t extents[MOST_DIMENSIONS]
    cdef int axis, ndim = 1
    cdef cnp.dtype item = FLOAT64 if dtype is None else to_dtype(dtype)
    if item.itemsize == 0:  # NumPy gives "S" and "U" a size
        item = np.empty(0, item).dtype
    if type(shape) is int:
        extents[0] = to_size(shape, "shape")
    else:
        if type(shape) is list:
            shape = tuple(<list>shape)
        if type(shape) is not tuple or len(<tuple>shape) > MOST_DIMENSIONS:
            shape = to_shape(shape)
        ndim = len(<tuple>shape)
        for axis in range(ndim):
            extents[axis] = to_size((<tuple>shape)[axis], "a dimension")
    return allocate(ndim, extents, item, form)


def empty(shape, dtype=None, order="C", *, bint shared=False):
    """Return an array that may hold old bytes, as np.empty does, on warm and aligned memory.

    With `shared`, the array and its views reach other processes through multiprocessing
    without a copy.
    """
    return allocate_shaped(shape, dtype, Form(is_fortran(order), False, shared))


def zeros(shape, dtype=None, order="C", *, bint shared=False):
    """Return an array of zeros, as np.zeros does. See `empty`."""
    return allocate_shaped(shape, dtype, Form(is_fortran(order), True, shared))


def full(shape, fill_value, dtype=None, order="C", *, bint shared=False):
    """Return an array filled as `array[...] = fill_value` would fill it. See `empty`.

    Without `dtype` it has that of the value.
    """
    cdef Draft draft
    if dtype is None:
        dtype = (adopt(fill_value, "fill_value") if is_tensor(fill_value)
                 else literal_to_array(fill_value, None, "fill_value")).dtype
    array = allocate_shaped(shape, dtype, Form(is_fortran(order), False, shared))
    if filled_tiny(array, fill_value, True):
        return array
    open_immediate_draft(&draft, True)
    try:
        if isinstance(fill_value, (list, tuple)):
            wait_for_literal(fill_value)
        draft_fill(&draft, array, fill_value, 0, None)
        run_now(&draft)
    finally:
        close_draft(&draft)
    return array


def clone(src, order="C", *, bint shared=False, wait=True):
    """Return a contiguous copy of any operand as an ndarray. See `empty`.

    Untyped memory, such as a Buffer or bytes, gives one axis of uint8.
    """
    cdef Draft draft
    cdef bint may_wait = to_wait(wait)
    cdef cnp.ndarray layout
    cdef Form form = Form(is_fortran(order), False, shared)
    if not cnp.PyArray_CheckExact(src) and not isinstance(src, (Memory, BufferView)):
        src = adopt(src, "src")
    if cnp.PyArray_CheckExact(src) or isinstance(src, BufferView):
        layout = <cnp.ndarray>src if cnp.PyArray_CheckExact(src) else (<BufferView>src).layout
        array = allocate(layout.ndim, <int64_t*>layout.shape, to_dtype(layout.descr), form)
    else:
        array = allocate(1, &(<Memory>src).size, UINT8, form)
    if not may_conflict() and copied_tiny(array, src):
        return array
    open_immediate_draft(&draft, may_wait)
    try:
        draft_copy(&draft, array, src, None, None, None)
        run_now(&draft)
    finally:
        close_draft(&draft)
    return array
