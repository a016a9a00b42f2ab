"""Kernels, the executables that hold them, and the cache that loads each only once."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from hal.core.backend cimport Backend
from hal.core.bits cimport READ, WRITE
from hal.core.checks cimport to_size
from hal.core.foreign cimport literal_to_array
from hal.core.scalars cimport store_quickly
from hal.core.watch cimport Watch
from hal.native.kernel cimport KernelFunction

import operator
import weakref

import numpy as np

from hal.core.errors import InvalidArgumentError, OutOfRangeError
from hal.core.layout import Binding, to_layout

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.PyArray_Descr*, void* item, object value) except -1

cdef dict sources = {}  # by class of device
cdef object loaded = weakref.WeakValueDictionary()


cdef class Kernel:
    """An entry point, to pass to `dispatch`. It comes from an Executable or from `@hal.kernel`."""

    def __init__(self, str name, layout, *, device=None, function=0, native=0,
                 workgroup_size=None, owner=None, bint bounded=False, bint generic=False,
                 Watch watch=None):
        """`function` and `native` are addresses that `owner` keeps valid. `bounded` promises that
        every item is short, whatever the arguments.

        A `generic` kernel has no code. Its `specialize(grid_ndim, types)` gives the Kernel for
        each kind of call; a type is (dtype, ndim, contiguous), where ndim is None for a Python
        number that no dtype was declared for. It is asked again once that Kernel's `watch` is out
        of date.
        """
        if self.parameters != NULL:
            raise TypeError("a kernel cannot be initialised twice")
        self.device = device
        if not (function or generic or (device is not None and not self.device.is_host)):
            raise InvalidArgumentError(f"kernel {name!r} has no code")
        if workgroup_size is not None:
            to_workgroup(self.workgroup, workgroup_size)
        self.name = name
        self.layout = to_layout(layout)
        self.entry.function = <KernelFunction><uintptr_t>function
        self.entry.native = <void*><uintptr_t>native
        self.entry.bounded = bounded
        self.owner = owner
        self.watch = watch
        self.variants = {} if generic else None
        self.last_variant = [None] if generic else None
        cdef Parameter* parameters = <Parameter*>PyMem_Calloc(len(self.layout) + 1,
                                                              sizeof(Parameter))
        if parameters == NULL:
            raise MemoryError()
        try:
            lay_out(self, parameters)
        except BaseException:
            PyMem_Free(parameters)
            raise
        self.parameters = parameters

    def __dealloc__(self):
        PyMem_Free(self.parameters)

    @property
    def workgroup_size(self):
        """The size that a dispatch uses when it gives none, or None."""
        return tuple(self.workgroup) if self.workgroup[0] else None

    def __repr__(self):
        return f"<hal.Kernel {self.name}({', '.join(map(spell, self.layout or ()))})>"


def spell(parameter):
    words = ["void" if parameter.dtype is None else str(parameter.dtype), parameter.name]
    if isinstance(parameter, Binding):
        words.insert(0, ("", "in", "out", "inout")[parameter.access & (READ | WRITE)])
    return " ".join(words).strip()


cdef int lay_out(Kernel kernel, Parameter* parameters) except -1:
    cdef Parameter* parameter
    cdef int64_t end = 0, size = 0, alignment
    kernel.texts = []
    kernel.parameter_count = len(kernel.layout)
    kernel.binding_count = 0
    for index, declared in enumerate(kernel.layout):
        parameter = parameters + <int>index
        kernel.texts.append((declared.name or f"argument {index}").encode())
        parameter.name = <bytes>kernel.texts[index]
        dtype = declared.dtype
        alignment = 1
        if dtype is not None:
            parameter.dtype = <PyObject*><cnp.dtype?>dtype
            alignment = dtype.alignment
        if isinstance(declared, Binding):
            parameter.access = declared.access & (READ | WRITE)
            parameter.alignment = max(alignment, declared.alignment)
            parameter.strided = declared.strided
            check = declared.check
            parameter.check = NULL if check is None else <PyObject*>check
            kernel.binding_count += 1
            if not parameter.access or parameter.alignment & (parameter.alignment - 1):
                raise InvalidArgumentError(
                    f"{declared} needs READ or WRITE access and an alignment that is a power of 2")
        elif dtype is not None:
            end = (end + alignment - 1) & -alignment
            if declared.offset is not None:
                end = to_size(declared.offset, "offset")
            size = max(size, min(end, MOST_CONSTANT_BYTES) + dtype.itemsize)
            parameter.offset = end
            end += dtype.itemsize
        elif kernel.variants is None:
            raise TypeError(f"constant {index} of kernel {kernel.name!r} has no dtype")
    for what, count, limit in (
        ("bindings", kernel.binding_count, MOST_BINDINGS),
        ("constants", kernel.parameter_count - kernel.binding_count, MOST_CONSTANTS),
        ("bytes of constants", size, MOST_CONSTANT_BYTES),
    ):
        if count > limit:
            raise OutOfRangeError(
                f"kernel {kernel.name!r} has {count} {what}; the limit is {limit}")
    kernel.constants_size = size
    kernel.texts.append(kernel.name.encode())
    kernel.label = <bytes>kernel.texts[kernel.parameter_count]
    return 0


@cython.final
cdef class Executable:
    """Entry points that were loaded together: `executable["name"]` or `executable[ordinal]`."""

    def __cinit__(self):
        self.kernels = ()

    def __init__(self):
        raise TypeError("an Executable comes from Device.load_executable")

    @property
    def names(self):
        """The names of the entry points, by ordinal."""
        return tuple([kernel.name for kernel in self.kernels])

    def __len__(self):
        return len(self.kernels)

    def __iter__(self):
        return iter(self.kernels)

    def __contains__(self, name):
        return name in self.names

    def __getitem__(self, key):
        if isinstance(key, str):
            for kernel in self.kernels:
                if (<Kernel>kernel).name == key:
                    return kernel
            raise InvalidArgumentError(f"no entry point is named {key!r}; there are {self.names}")
        ordinal = operator.index(key)
        if not 0 <= ordinal < len(self.kernels):
            raise OutOfRangeError(
                f"ordinal {ordinal} is out of range for {len(self.kernels)} entry points")
        return self.kernels[ordinal]

    def __repr__(self):
        tag = "" if self.tag is None else f" {self.tag!r}"
        return f"<hal.Executable{tag} with {', '.join(self.names)}>"


def register_source(type device_class, prepare):
    """Say how devices of a class load executables.

    `prepare(device, source, specialization, **options)` is given a dict of constants and returns
    `(key, load)`. The key is hashable and stands for the code and the options. `load()` returns
    the Kernels, and is called only if no live executable has that key and specialization.
    """
    sources[device_class] = prepare


def load_executable(Backend device, source, *, specialization=None, tag=None, **options):
    """Return the Executable for `source` on `device`, loading it unless it is still alive."""
    cdef Executable executable
    cdef Kernel kernel
    device.require_open()
    if not (tag is None or isinstance(tag, str)):
        raise TypeError(f"tag must be a str, not {type(tag).__name__}")
    constants = {} if specialization is None else dict(specialization)
    prepare = next((sources[kind] for kind in type(device).__mro__ if kind in sources), None)
    if prepare is None:
        raise InvalidArgumentError(f"{device!r} loads no executables")
    key, load = prepare(device, source, constants, **options)
    # By their bytes, since 1 == 1.0 and 0.0 == -0.0. A live executable keeps its device's id.
    values = frozenset([(name, identify(name, value)) for name, value in constants.items()])
    key = (id(device), key, values, tag)
    executable = loaded.get(key)
    if executable is not None:
        return executable
    executable = Executable.__new__(Executable)
    executable.kernels = tuple(load())
    executable.tag = tag
    if not executable.kernels:
        raise InvalidArgumentError("the executable has no entry points")
    if len(set(executable.names)) < len(executable.kernels):
        raise InvalidArgumentError(f"entry points share a name: {executable.names}")
    for kernel in executable.kernels:
        kernel.executable = executable
        kernel.device = device
    return loaded.setdefault(key, executable)


cdef tuple identify(name, value):
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"specialization constant {name!r} is {value!r}, not a number")
    return array.dtype.str, array.tobytes()


def pack_constant(dtype, value, str name):
    """Return the bytes of `value` as a constant of a numeric `dtype`."""
    cdef long double[2] item = [0, 0]
    if (<cnp.dtype?>dtype).kind not in b"biufc":
        raise TypeError(f"{name} has dtype {dtype}, which is not a number")
    store_constant(<char*>item, dtype, value, name.encode())
    return (<char*>item)[:dtype.itemsize]


cdef int store_constant(char* target, object dtype, object value, const char* name) except -1:
    cdef cnp.dtype wanted = <cnp.dtype>dtype
    if store_quickly(target, wanted, value):
        return 0
    if type(value) is not <object>wanted.typeobj:
        value = checked_number(wanted, value, name)
    return PyArray_Pack(<cnp.PyArray_Descr*>wanted, target, value)


cdef object checked_number(cnp.dtype dtype, object value, const char* name):
    cdef int bits = 8 * dtype.itemsize
    cdef uint64_t most = 1 if dtype.kind == b"b" else <uint64_t>-1 >> (64 - min(bits, 64))
    cdef int64_t least = 0
    if not isinstance(value, int):
        array = <object>literal_to_array(value, None, name)
        allowed = "biufc" if dtype.kind == b"c" else "biuf" if dtype.kind == b"f" else "biu"
        if array.ndim or array.dtype.kind not in allowed:
            raise TypeError(f"{name.decode()} must be a scalar that fits {dtype}, not "
                            + (f"an array of shape {array.shape}" if array.ndim else repr(value)))
        value = array.item()
    if dtype.kind in b"biu":
        if dtype.kind == b"i":
            most >>= 1
            least = -<int64_t>most - 1
        if not <object>least <= value <= <object>most:
            raise OutOfRangeError(
                f"{name.decode()} is {value}; {dtype} holds {least} to {most}")
    return value


cdef int to_axes(int64_t* axes, object value, const char* name, int64_t rest) except -1:
    cdef int axis
    axes[1] = axes[2] = rest
    if not isinstance(value, (tuple, list)):
        axes[0] = to_size(value, name)
        return 1
    cdef tuple values = tuple(value)
    if not 1 <= len(values) <= 3:
        raise InvalidArgumentError(f"{name.decode()} has {len(values)} dimensions, not 1 to 3")
    for axis in range(len(values)):
        axes[axis] = to_size(values[axis], name)
    return len(values)


cdef int to_workgroup(int64_t* axes, object value) except -1:
    cdef int axis, count = to_axes(axes, value, "workgroup_size", 1)
    for axis in range(3):
        if not 1 <= axes[axis] < 1 << 31:
            raise OutOfRangeError(f"workgroup_size is {value}; each axis must be 1 to 2**31 - 1")
    return count
