"""Conversion and checking of the numbers and flags that users pass."""
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.stdint cimport INT64_MAX

from hal.native.sync cimport now

import os
from numbers import Real

import numpy as np

from hal.core.errors import InvalidArgumentError, OutOfRangeError

debugging = os.environ.get("HAL_DEBUG", "0") not in ("", "0")

cdef dict all_bits = {}


cdef object to_integer(object value, const char* name):
    if not PyIndex_Check(value):
        raise TypeError(f"{name.decode()} must be an integer, not {type(value).__name__}")
    return PyNumber_Index(value)


cdef int to_axis(object axis, int ndim) except -1:
    cdef int overflow
    cdef int64_t number = PyLong_AsLongLongAndOverflow(axis, &overflow)
    if overflow or not -ndim <= number < ndim:
        shown = "past 64 bits" if overflow else axis
        raise OutOfRangeError(f"axis is {shown}, but there are {ndim} dimensions")
    return number + ndim if number < 0 else number


cdef int64_t convert_size(object value, const char* name) except -1:
    cdef int overflow
    number = to_integer(value, name)
    cdef int64_t size = PyLong_AsLongLongAndOverflow(number, &overflow)
    if size < 0:
        shown = number if number.bit_length() < 256 else f"a {number.bit_length()}-bit number"
        raise OutOfRangeError(f"{name.decode()} is {shown}, but must be from 0 to 2**63 - 1")
    return size


cdef int refuse_range(const char* name, int64_t value, int64_t limit) except -1:
    raise OutOfRangeError(f"{name.decode()} is {value}, but the limit is {limit}")


cdef int to_flags(object value, object kind, const char* name, int default) except -1:
    if value is None:
        return default
    if type(value) is not kind and type(value) is not int:
        raise TypeError(f"{name.decode()} must be a hal.{kind.__name__}, not {value!r}")
    known = all_bits.get(kind)
    if known is None:
        known = all_bits[kind] = sum(kind)
    number = PyNumber_Index(value)
    if number & known != number:
        raise InvalidArgumentError(f"{name.decode()} is {number}, which is no {kind.__name__}")
    return number


cdef int to_choice(object value, object kind, const char* name) except -1:
    if type(value) is not kind:
        raise TypeError(f"{name.decode()} must be a hal.{kind.__name__}, not {value!r}")
    return value._value_


cdef int64_t to_deadline(object timeout) except -1:
    if timeout is None:
        return INT64_MAX
    if not isinstance(timeout, (float, int, Real)):
        raise TypeError(f"timeout must be a number or None, not {type(timeout).__name__}")
    if not timeout >= 0:
        raise InvalidArgumentError(f"timeout is {timeout}, but must be 0 or more seconds")
    return INT64_MAX if timeout > 1e9 else now() + <int64_t>(<double>timeout * 1e9)


cdef str to_label(object label):
    if label is not None and not isinstance(label, str):
        raise TypeError(f"label must be a str or None, not {type(label).__name__}")
    return None if label is None else str.__str__(label)


cdef bint convert_wait(object wait) except -1:
    if not isinstance(wait, (int, np.bool_)):
        raise TypeError(f"wait must be True or False, not {type(wait).__name__}: only a queue "
                        "takes events and timepoints there")
    return bool(wait)
