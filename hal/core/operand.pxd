cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport int64_t, uint64_t

from hal.core.bits cimport WRITE
from hal.core.command cimport Access, Region
from hal.core.draft cimport Draft, keep
from hal.core.memory cimport is_revocable, Memory, Revocable


cdef extern from "numpy/arrayobject.h":
    bint holds_pointers "PyDataType_REFCHK"(cnp.PyArray_Descr*)

cdef struct Operand:
    uint64_t address
    int64_t size  # bytes in its items
    # An ndarray with its dtype, shape and strides, or NULL if untyped. The draft keeps it alive.
    # Its data pointer is `address`, which may not be host memory.
    PyObject* layout
    bint contiguous  # in C order

# These read an Operand's layout in place: each cast to cnp.ndarray would count a reference.
cdef extern from "numpy/arrayobject.h":
    """
    #define HAL_LAYOUT(operand) ((PyArrayObject *)(operand)->layout)
    #define hal_ndim_of(operand) PyArray_NDIM(HAL_LAYOUT(operand))
    #define hal_extents_of(operand) ((int64_t *)PyArray_DIMS(HAL_LAYOUT(operand)))
    #define hal_steps_of(operand) ((int64_t *)PyArray_STRIDES(HAL_LAYOUT(operand)))
    #define hal_itemsize_of(operand) PyArray_ITEMSIZE(HAL_LAYOUT(operand))
    #define hal_descr_of(operand) PyArray_DESCR(HAL_LAYOUT(operand))
    """
    int ndim_of "hal_ndim_of"(const Operand*)
    const int64_t* extents_of "hal_extents_of"(const Operand*)
    const int64_t* steps_of "hal_steps_of"(const Operand*)
    int64_t itemsize_of "hal_itemsize_of"(const Operand*)
    cnp.PyArray_Descr* descr_of "hal_descr_of"(const Operand*)

cdef PyTypeObject* host_buffer_type  # the host back end sets it, for `describe` to know it at once

cdef int describe_other(Draft* draft, Operand* operand, object value, const char* name,
                        int access, int usage) except -1
cdef int refuse_memory(Memory memory, const char* name, int access, int usage) except -1
# Sets a region to all of an operand. Untyped memory has items of one byte.
cdef void cover(Region* region, const Operand* operand, int access) noexcept
# The range from the lowest byte of an array to its highest.
cdef Access access_to(cnp.ndarray layout, bint writes) noexcept
# Stores the strides that broadcast a typed operand to `shape`; false if it does not broadcast.
cdef bint broadcast_strides(const Operand* operand, int ndim, const int64_t* shape,
                            int64_t* strides) noexcept
# Refuses a destination in which two items share a byte.
cdef int require_distinct_items(const Operand* operand, const char* name) except -1
# Whether two layouts have a byte in common; true also if that is too hard to decide.
cdef int share_bytes(object first, object second) except -1


cdef inline bint permits(Memory memory, int access, int usage) noexcept:
    return not access & ~memory.access_bits and usage & memory.usage_bits


cdef inline int check_memory(Memory memory, const char* name, int access, int usage) except -1:
    if not permits(memory, access, usage):
        return refuse_memory(memory, name, access, usage)
    if is_revocable(<PyObject*>memory.owner):
        return (<Revocable>memory.owner).check()
    return 0


cdef inline void describe_layout(Operand* operand, cnp.ndarray layout) noexcept:
    cdef int axis
    operand.address = <uint64_t>cnp.PyArray_DATA(layout)
    operand.size = cnp.PyArray_ITEMSIZE(layout)
    for axis in range(cnp.PyArray_NDIM(layout)):
        operand.size *= cnp.PyArray_DIM(layout, axis)
    operand.layout = <PyObject*>layout
    operand.contiguous = cnp.PyArray_IS_C_CONTIGUOUS(layout)


cdef inline void describe_memory(Operand* operand, Memory memory) noexcept:
    operand.address = memory.address
    operand.size = memory.size
    operand.layout = NULL
    operand.contiguous = True


cdef inline int describe(Draft* draft, Operand* operand, object value, const char* name,
                         int access, int usage) except -1:
    """Check that `value` is an operand with all of `access` and any of `usage`, and keep it."""
    if (cnp.PyArray_CheckExact(value)
            and not holds_pointers(cnp.PyArray_DESCR(<cnp.ndarray>value))
            and (not access & WRITE or cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value)
                 and cnp.PyArray_TYPE(<cnp.ndarray>value) != cnp.NPY_VOID)):
        describe_layout(operand, <cnp.ndarray>value)
        return keep(draft, value)
    if (Py_TYPE(value) == host_buffer_type and not draft.off_host
            and permits(<Memory>value, access, usage)
            and not is_revocable(<PyObject*>(<Memory>value).owner)):
        describe_memory(operand, <Memory>value)
        draft.device = <PyObject*>(<Memory>value).device
        return keep(draft, value)
    return describe_other(draft, operand, value, name, access, usage)
