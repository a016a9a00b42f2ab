"""Native elementwise loops, and the search for the one that suits some inputs."""
from functools import lru_cache

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from cpython.type cimport PyType_CheckExact
from libc.stdint cimport uint64_t, uintptr_t

from hal.core.errors import InvalidArgumentError

from hal.core.watch cimport Watch
from hal.native.kernel cimport KernelFunction


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_DatetimeDTypeMetaData:
        cnp.PyArray_DatetimeMetaData meta

    PyObject* PyDataType_METADATA(cnp.dtype dtype)
    void* PyDataType_C_METADATA(cnp.dtype dtype)

cnp.import_array()

cdef enum:
    CHOICE_BITS = 9

cdef dict resolvers = {}
cdef list choices = [None] * (1 << CHOICE_BITS)  # direct-mapped; spares hashing in Python


@cython.final
cdef class Loop:
    """A hal_kernel_function that maps items of `input_dtypes` to items of `output_dtypes`.

    Its bindings are the inputs and then the outputs, each aligned and in native byte order. An
    output may be the very same items as an input. `owner` keeps the code and its state alive.
    `is_ufunc` says that it may set a Python exception; with `follows_errstate`, the
    floating-point flags that it raises are reported as `np.errstate` asks. `bounded` promises
    that no item takes long. The loop is looked up anew once `watch` is out of date.
    """

    def __cinit__(self, str name, uintptr_t function_address, uintptr_t state_address,
                  input_dtypes, output_dtypes, owner, *, bint is_ufunc=False,
                  bint follows_errstate=False, bint bounded=False, Watch watch=None):
        cdef cnp.dtype dtype
        self.input_dtypes = tuple([np.dtype(each) for each in input_dtypes])
        self.output_dtypes = tuple([np.dtype(each) for each in output_dtypes])
        dtypes = self.input_dtypes + self.output_dtypes
        if function_address == 0:
            raise InvalidArgumentError(f"the address of {name} is 0")
        if not self.output_dtypes or len(dtypes) > MOST_OPERANDS:
            raise InvalidArgumentError(
                f"{name} has {len(self.input_dtypes)} inputs and {len(self.output_dtypes)} outputs;"
                f" it needs an output, and at most {MOST_OPERANDS} of both together")
        for index, dtype in enumerate(dtypes):
            if (<object>dtype).hasobject:
                raise TypeError(f"{name} would run on {dtype!r}, whose items need the interpreter")
            self.dtypes[index] = <PyObject*>dtype
            self.routine.alignment_masks[index] = dtype.alignment - 1
            self.routine.itemsizes[index] = dtype.itemsize
        self.routine.function = <KernelFunction>function_address
        self.routine.state = <const void*>state_address
        self.routine.input_count = len(self.input_dtypes)
        self.routine.is_ufunc = is_ufunc
        self.routine.bounded = bounded
        self.follows_errstate = follows_errstate
        self.name = name
        self.encoded_name = name.encode(errors="replace")
        self.owner = owner
        self.watch = watch

    def __repr__(self):
        inputs = ", ".join(map(str, self.input_dtypes))
        return f"<Loop {self.name}({inputs}) -> {', '.join(map(str, self.output_dtypes))}>"


def register_resolver(type kind, resolver):
    """Have `resolver(function, input_types)` find the loops of functions of class `kind`.

    Functions of other classes need `nin` and `resolve_loop(input_types)` of their own. What
    a resolver returns is cached here, and what that method returns is not.
    """
    resolvers[kind] = resolver


cdef bint are_interchangeable(object first, object second) noexcept:
    """Whether two objects are dtypes that nothing tells apart, and so give the same outputs.

    `==` is not enough. It ignores metadata, and takes 1000ms for s and long for long long.
    """
    if type(first) is not type(second) or not isinstance(first, cnp.dtype):
        return False
    cdef cnp.dtype one = <cnp.dtype>first, other = <cnp.dtype>second
    if (PyDataType_METADATA(one) != NULL or PyDataType_METADATA(other) != NULL
            or cnp.PyDataType_HASFIELDS(one) or cnp.PyDataType_HASFIELDS(other)
            or cnp.PyArray_ISNBO(one.byteorder) != cnp.PyArray_ISNBO(other.byteorder)):
        return False
    if one.type_num == cnp.NPY_DATETIME or one.type_num == cnp.NPY_TIMEDELTA:
        return unit_of(one).base == unit_of(other).base and unit_of(one).num == unit_of(other).num
    return (cnp.PyTypeNum_ISNUMBER(one.type_num)
            or cnp.PyTypeNum_ISSTRING(one.type_num) and one.itemsize == other.itemsize)


cdef inline cnp.PyArray_DatetimeMetaData* unit_of(cnp.dtype dtype) noexcept:
    return &(<PyArray_DatetimeDTypeMetaData*>PyDataType_C_METADATA(dtype)).meta


@cython.final
@cython.internal
cdef class TypeKey:
    """A dtype or a class, as a key that equals only what is interchangeable with it."""

    cdef object kind

    def __cinit__(self, kind):
        self.kind = kind

    def __hash__(self):
        if are_interchangeable(self.kind, self.kind):
            return hash(self.kind)
        return <uintptr_t><PyObject*>self.kind >> 4

    def __eq__(self, other):
        return type(other) is TypeKey and (
            self.kind is (<TypeKey>other).kind
            or are_interchangeable(self.kind, (<TypeKey>other).kind))


@lru_cache(maxsize=1024)
def _resolve(function, *keys):
    return resolvers[type(function)](function, tuple([(<TypeKey?>key).kind for key in keys]))


@cython.final
@cython.internal
cdef class Choice:
    cdef object function
    cdef tuple types
    cdef Loop loop


cdef inline bint suits(Choice choice, object function, PyObject** types, int count) except -1:
    cdef int index
    cdef PyObject* known
    if choice.function is not function or choice.loop.routine.input_count != count:
        return False
    for index in range(count):
        known = PyTuple_GET_ITEM(choice.types, index)
        if known != types[index] and not are_interchangeable(<object>known, <object>types[index]):
            return False
    return choice.loop.watch is None or choice.loop.watch.is_current()


cdef Loop find_loop(object function, PyObject** types, int count):
    cdef uint64_t key = <uintptr_t><PyObject*>function
    cdef int index
    cdef Choice choice
    for index in range(count):  # by class, since equal dtypes need not be one object
        key = key * 31 + <uintptr_t>(types[index] if PyType_CheckExact(<object>types[index])
                                     else <PyObject*>Py_TYPE(<object>types[index]))
    key = (key * 0x9E3779B97F4A7C15ULL) >> (64 - CHOICE_BITS)
    # Without a bounds check Cython would borrow the item, which another thread may be replacing.
    choice = <Choice>choices[key]
    if choice is not None and suits(choice, function, types, count):
        return choice.loop
    choice = choose(function, types, count)
    choices[key] = choice
    return choice.loop


cdef Choice choose(object function, PyObject** types, int count):
    cdef Choice choice
    if type(function) not in resolvers and not hasattr(function, "resolve_loop"):
        raise TypeError("function must be a NumPy ufunc or a @hal.elementwise function, not "
                        f"{function!r}")
    if count != function.nin:
        name = getattr(function, "__name__", function)
        hint = "; pass outputs as out=" if count > function.nin else ""
        raise TypeError(f"{name} takes {function.nin} inputs, not {count}{hint}")
    choice = Choice.__new__(Choice)
    choice.function = function
    choice.types = tuple([<object>types[index] for index in range(count)])
    kinds = [np.dtype(each) if isinstance(each, type) and issubclass(each, np.generic) else each
             for each in choice.types]
    if type(function) in resolvers:
        loop = _resolve(function, *[TypeKey(each) for each in kinds])
    else:
        loop = function.resolve_loop(tuple(kinds))
    if not isinstance(loop, Loop) or (<Loop>loop).routine.input_count != count:
        raise TypeError(f"{function!r} resolved to {loop!r}, not to a Loop of {count} inputs")
    choice.loop = <Loop>loop
    return choice
