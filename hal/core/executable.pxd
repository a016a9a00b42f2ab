cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t

from hal.core.backend cimport Backend
from hal.core.watch cimport Watch
from hal.native.kernel cimport KernelFunction
from hal.runtime.pool cimport Meter


cdef enum:
    MOST_BINDINGS = 64
    MOST_CONSTANTS = 64
    MOST_CONSTANT_BYTES = 1024


cdef struct Parameter:
    const char* name
    PyObject* dtype  # borrowed from the kernel's layout; NULL takes any
    PyObject* check  # a Binding's, borrowed likewise; may be NULL
    int32_t access  # READ and WRITE for a binding, 0 for a constant
    int32_t offset  # of a constant
    int32_t alignment  # of a binding
    bint strided


# What a back end needs of a kernel, without the GIL. Only the meter ever changes.
cdef struct Entry:
    KernelFunction function  # the host's
    void* native  # another back end's own; on the host, the `state` of each call
    Meter meter  # the time of one item
    bint bounded  # every item is short, whatever the arguments


cdef class Kernel:
    cdef Entry entry
    cdef Parameter* parameters  # in the order of the arguments; NULL until __init__ has run
    cdef int parameter_count
    cdef int binding_count
    cdef int constants_size
    cdef int64_t workgroup[3]  # used when a dispatch gives none; may be zeros
    cdef list texts  # owns the UTF-8 names: the parameters', then the kernel's
    cdef const char* label
    # Not None in a kernel that is compiled for each kind of call: its Kernels, by signature.
    cdef dict variants
    cdef list last_variant  # holds the one last used, or None; any thread may replace a list's item
    cdef bytes forms  # of a variant: the dimensions and contiguity that it was made for
    cdef Watch watch  # of a variant: the values that it was compiled from, or None
    cdef readonly str name
    cdef readonly tuple layout
    cdef readonly Backend device  # None: any host device
    cdef readonly object owner  # keeps the code alive
    cdef readonly Executable executable
    cdef object __weakref__


@cython.final
cdef class Executable:
    cdef tuple kernels
    cdef readonly object tag
    cdef object __weakref__


# Converts a Python or NumPy number as a constant of `dtype`, refusing what would change its value
# by more than rounding.
cdef int store_constant(char* target, object dtype, object value, const char* name) except -1
# Reads an integer or 1 to 3 of them, fills the other axes with `rest`, and returns how many.
cdef int to_axes(int64_t* axes, object value, const char* name, int64_t rest) except -1
cdef int to_workgroup(int64_t* axes, object value) except -1
