"""hal_kernel.h for ctypes. `FUNCTION` is the type of a kernel, and `Call` is what it is given."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint32,
    c_void_p,
)

VERSION = 1
MESSAGE_SIZE = 200
BAD_INDEX = 0x48414C01
ELEMENTWISE = 1
QUERY = "hal_query_library"


class Grid(Structure):
    """hal_grid."""

    _fields_ = (("offset", c_int64 * 3), ("size", c_int64 * 3), ("workgroup", c_int64 * 3))


class Call(Structure):
    """hal_call."""

    _fields_ = (
        ("begin", c_int64 * 3),
        ("end", c_int64 * 3),
        ("bindings", POINTER(c_void_p)),
        ("steps", POINTER(c_int64)),
        ("sizes", POINTER(c_int64)),
        ("constants", c_void_p),
        ("state", c_void_p),
        ("message", POINTER(c_char * MESSAGE_SIZE)),
        ("grid", POINTER(Grid)),
        ("geometry", POINTER(c_int64)),
    )


class Entry(Structure):
    """hal_entry."""

    _fields_ = (
        ("name", c_char_p),
        ("function", c_void_p),
        ("layout", c_char_p),
        ("kind", c_int32),
    )


class Library(Structure):
    """hal_library."""

    _fields_ = (
        ("abi_version", c_uint32),
        ("entry_count", c_uint32),
        ("entries", POINTER(Entry)),
        ("specialization", c_char_p),
    )


FUNCTION = CFUNCTYPE(c_int, POINTER(Call))
