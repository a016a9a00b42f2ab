# The kinds of operand that hal defines, as far as validation needs to know them.
cimport cython
cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport int64_t, uint64_t

from hal.core.run cimport WatchedAddress


# Untyped bytes: the base of Buffer, and what bytes, bytearray and mmap are adopted as.
cdef class Memory:
    cdef uint64_t address
    cdef readonly int64_t size
    cdef int type_bits
    cdef int access_bits  # 0 in an object that no factory made, so that it refuses everything
    cdef int usage_bits
    cdef object device  # the Backend of a Buffer; None for adopted memory
    cdef bint off_host  # that device is not the host
    cdef object owner  # keeps the bytes alive; None if this object does


# An operand supplied on each run, or a temporary.
@cython.final
cdef class Slot:
    cdef object name  # None for a temporary
    cdef bytes label  # how messages name its binding
    cdef object recording  # identifies the recording that it belongs to
    cdef int64_t index
    cdef tuple shape
    cdef cnp.dtype dtype
    cdef int64_t size
    cdef int access_bits  # what the recorded commands do to it
    cdef int usage_bits


# Typed and sliceable, over a Memory or a Slot.
@cython.final
cdef class BufferView:
    cdef object source
    # Its data pointer is an address in the sense of command.pxd: never read it, never hand it out.
    cdef cnp.ndarray layout


# Bytes [start, end) that were fit for a command when it was made, and may not be when it runs.
# Its subclasses are final.
cdef class Revocable:
    cdef uint64_t start
    cdef uint64_t end

    cdef int check(self) except -1  # raises if they are no longer fit
    cdef int begin_write(self) except -1  # after the call's other checks; it may still refuse
    # Keeps the bytes allocated for as long as this object lives, and returns whether it has
    # stored a way to tell, without the GIL, that their exporter has left them.
    cdef bint pin(self, WatchedAddress* watched) except -1


# The base of an array that hal has made on another object's bytes. The garbage collector cannot see
# through an ndarray, so what keeps such an array for long keeps `owner` instead.
@cython.final
cdef class Adopted:
    cdef object owner


cdef cnp.ndarray new_layout(uint64_t address, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape,
                            const cnp.npy_intp* strides)  # NULL strides: C order
cdef BufferView new_view(object source, uint64_t address, cnp.dtype dtype, tuple shape)
cdef cnp.dtype to_dtype(object dtype)  # refuses dtypes that hold pointers
cdef tuple to_shape(object shape)
cdef int64_t size_of(tuple shape, cnp.dtype dtype) except -1
# Returns an exact ndarray with the layout of `array`, on bytes that `owner` keeps alive.
cdef cnp.ndarray adopted_array(cnp.ndarray array, object owner)
# Returns what must be kept for the bytes of a described operand to stay where they are.
cdef object hold(object operand)


cdef inline bint is_revocable(PyObject* owner) noexcept:
    return Py_TYPE(<object>owner).tp_base == <PyTypeObject*>Revocable


cdef inline PyObject* base_of(PyObject* array) noexcept:
    """Return, borrowed, what an array has its bytes from; NULL if they are its own."""
    if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
        return NULL
    return cnp.PyArray_BASE(<cnp.ndarray>array)


cdef inline PyObject* owner_of(object operand) noexcept:
    """Return, borrowed, the object behind an operand's views that keeps its bytes alive.

    Like NumPy it stops at an array on foreign memory, whose finalizer may be what frees that.
    """
    cdef PyObject* owner = <PyObject*>operand
    cdef PyObject* base
    while True:
        if not cnp.PyArray_CheckExact(<object>owner) and isinstance(<object>owner, Memory):
            base = <PyObject*>(<Memory>owner).owner
            if base == <PyObject*>None:
                return owner
        elif cnp.PyArray_CheckExact(<object>owner):
            base = base_of(owner)
            if base == NULL or not (cnp.PyArray_Check(<object>base) or is_revocable(base)
                                    or isinstance(<object>base, (Memory, Adopted))):
                return owner
        elif isinstance(<object>owner, BufferView):
            base = <PyObject*>(<BufferView>owner).source
        elif type(<object>owner) is Adopted:
            base = <PyObject*>(<Adopted>owner).owner
        elif cnp.PyArray_Check(<object>owner):  # a subclass may own the bytes, but not its slices
            base = base_of(owner)
            if base == NULL or Py_TYPE(<object>base) != Py_TYPE(<object>owner):
                return owner
        else:
            return owner
        owner = base


cdef inline int check_owner(object operand) except -1:
    """Call it after a wait, during which another thread may have replaced a tensor's memory."""
    return (<Revocable>owner_of(operand)).check() if is_revocable(owner_of(operand)) else 0
