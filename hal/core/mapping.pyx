"""The host's view of a buffer's bytes."""
cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_FillInfo
from cpython.ref cimport Py_DECREF
from libc.stdint cimport uint64_t
from libc.string cimport memset

from hal.core.bits cimport DISCARD, FOR_MAPPING, HOST_COHERENT, HOST_VISIBLE, POISON, READ, WRITE
from hal.core.checks cimport debugging, resolve_length, to_choice, to_flags, to_length, to_size
from hal.core.command cimport MOST_DIMENSIONS
from hal.core.memory cimport is_revocable, owner_of, Revocable, size_of, to_dtype, to_shape
from hal.core.operand cimport check_memory
from hal.native.ndarray cimport array_on

import numpy as np

from hal.core.errors import (
    FailedPreconditionError, InvalidArgumentError, OutOfRangeError, PermissionDeniedError,
    ReadOnlyExportError,
)
from hal.core.flags import MappingMode, MemoryAccess, MemoryType

cnp.import_array()

scoped_ranges = {}


cdef class Mappable(Memory):
    """Memory that the host may be able to see."""

    cdef int flush_range(self, int64_t offset, int64_t length) except -1:
        return 0

    cdef int invalidate_range(self, int64_t offset, int64_t length) except -1:
        return 0


@cython.final
cdef class Mapping:
    """A range of a buffer, open to the host. Get one from `Buffer.map` or `Queue.map`.

    It has the buffer protocol, and leaving a `with` block unmaps it.
    """

    def __cinit__(self, key=None):
        if key is not Mappable:
            raise TypeError("mappings come from Buffer.map and Queue.map")

    def __dealloc__(self):
        if self.is_open:
            scoped_ranges.pop(<uint64_t><void*>self, None)

    def __len__(self):
        return self.size

    def __repr__(self):
        state = MemoryAccess(self.access_bits).name if self.is_open else "unmapped"
        return f"<hal.Mapping of {self.size} bytes at {self.offset}, {state}>"

    def __enter__(self):
        require_open(self, 0)
        return self

    def __exit__(self, kind, error, traceback):
        self.unmap()

    def __getbuffer__(self, Py_buffer* view, int flags):
        require_open(self, 0)
        export_bytes(view, self, self.memory.pointer + self.offset, self.size, self.access_bits,
                     flags)

    @cython.binding(True)
    def asarray(self, dtype=np.uint8, shape=None):
        """Return an array on the mapped bytes. It stays valid after `unmap`."""
        require_open(self, 0)
        return array_over(self, self.memory.pointer + self.offset, self.size, self.access_bits,
                          dtype, shape)

    def flush(self, offset=0, length=None):
        """Make the host's writes to a range of the mapping visible to the device."""
        cdef int64_t start = to_size(offset, "offset")
        cdef int64_t size = resolve_length(self.size, start, to_length(length, "length"), "offset")
        require_open(self, WRITE)
        if size and not self.memory.type_bits & HOST_COHERENT:
            self.memory.flush_range(self.offset + start, size)

    def invalidate(self, offset=0, length=None):
        """Make the device's writes to a range of the mapping visible to the host."""
        cdef int64_t start = to_size(offset, "offset")
        cdef int64_t size = resolve_length(self.size, start, to_length(length, "length"), "offset")
        require_open(self, READ)
        if size and not self.memory.type_bits & HOST_COHERENT:
            self.memory.invalidate_range(self.offset + start, size)

    def unmap(self):
        """Flush and close the mapping. Doing so again has no effect."""
        if self.close():
            publish(self)

    cdef bint close(self) except -1:
        with cython.critical_section(self):
            if not self.is_open:
                return False
            self.is_open = False
        scoped_ranges.pop(<uint64_t><void*>self, None)
        return True


cdef int require_open(Mapping mapping, int access) except -1:
    if not mapping.is_open:
        raise FailedPreconditionError("the mapping has been unmapped")
    if access & ~mapping.access_bits:
        raise PermissionDeniedError(f"this needs {MemoryAccess(access).name} access, but the "
                                    f"mapping has {MemoryAccess(mapping.access_bits).name}")
    return 0


cdef int require_mappable(Mappable memory, int access) except -1:
    if not memory.type_bits & HOST_VISIBLE:
        raise PermissionDeniedError(
            f"the host sees only HOST_VISIBLE memory, and this is "
            f"{MemoryType(memory.type_bits).name}: use read or write, or ask allocate for it")
    return check_memory(memory, "the buffer", access, FOR_MAPPING)


cdef Mapping open_mapping(Mappable memory, object access, object offset, object length,
                          object mode):
    cdef Mapping mapping = Mapping.__new__(Mapping, Mappable)
    cdef bint scoped = to_choice(mode, MappingMode, "mode") == 0
    if access is None:
        raise TypeError("access must be a hal.MemoryAccess, not None")
    mapping.access_bits = to_flags(access, MemoryAccess, "access", 0)
    if not mapping.access_bits & (READ | WRITE):
        raise InvalidArgumentError(f"access is {access!r}, but must include READ or WRITE")
    mapping.offset = to_size(offset, "offset")
    mapping.size = resolve_length(memory.size, mapping.offset, to_length(length, "length"),
                                  "offset")
    require_mappable(memory, mapping.access_bits)
    if mapping.access_bits & WRITE and is_revocable(owner_of(memory)):
        (<Revocable>owner_of(memory)).begin_write()
    mapping.memory = memory
    cdef uint64_t start = memory.address + mapping.offset
    mapping.bytes_used = Access(start, start + mapping.size, mapping.access_bits & WRITE != 0)
    mapping.is_open = True
    if scoped and mapping.size:
        scoped_ranges[<uint64_t><void*>mapping] = (start, start + mapping.size,
                                                   mapping.bytes_used.writes)
    return mapping


cdef bint needs_preparing(Mapping mapping) noexcept:
    return not mapping.memory.type_bits & HOST_COHERENT or debugging and discards(mapping)


cdef inline bint discards(Mapping mapping) noexcept:
    """ALL has the DISCARD bit too, but whoever asks to read wants the old contents."""
    return mapping.access_bits & (READ | DISCARD) == DISCARD


cpdef prepare(Mapping mapping):
    """Make the bytes ready for the host, once earlier work has ended."""
    if mapping.size and not mapping.memory.type_bits & HOST_COHERENT:
        mapping.memory.invalidate_range(mapping.offset, mapping.size)
    if debugging and discards(mapping):
        memset(mapping.memory.pointer + mapping.offset, POISON, mapping.size)


cpdef publish(Mapping mapping):
    """Make the host's writes ready for later work."""
    if mapping.size and mapping.bytes_used.writes and not mapping.memory.type_bits & HOST_COHERENT:
        mapping.memory.flush_range(mapping.offset, mapping.size)


cdef int export_bytes(Py_buffer* view, object exporter, char* data, int64_t size, int access,
                      int flags) except -1:
    if flags & PyBUF_WRITABLE and not access & WRITE:
        raise ReadOnlyExportError("a writable view needs WRITE access")
    Py_DECREF(None)  # Cython has put it in view.obj, which FillInfo overwrites
    return PyBuffer_FillInfo(view, exporter, data, size, not access & WRITE, flags)


cdef tuple fit_shape(int64_t size, cnp.dtype dtype, object shape):
    if dtype.itemsize == 0:
        raise InvalidArgumentError(f"dtype {dtype} has no size")
    cdef list extents = [-1] if shape is None else np.atleast_1d(np.array(shape, object)).tolist()
    cdef bint inferred = -1 in extents
    cdef int64_t known
    if inferred:
        axis = extents.index(-1)
        known = size_of(to_shape(extents[:axis] + extents[axis + 1:]), dtype)
        if known == 0 or size % known:
            raise InvalidArgumentError(f"{size} bytes are not a whole number of {dtype} items"
                                       + ("" if shape is None else f" in shape {shape}"))
        extents[axis] = size // known
    cdef tuple result = to_shape(extents)
    if size_of(result, dtype) > size:
        raise OutOfRangeError(f"shape {result} of {dtype} needs {size_of(result, dtype)} bytes, "
                              f"but there are {size}")
    if size_of(result, dtype) < size:
        raise InvalidArgumentError(f"shape {result} of {dtype} covers {size_of(result, dtype)} of "
                                   f"the {size} bytes: take a subspan first")
    return result


cdef cnp.ndarray array_over(object owner, char* data, int64_t size, int access, object dtype,
                            object shape):
    cdef cnp.dtype item = to_dtype(dtype)
    cdef cnp.npy_intp extents[MOST_DIMENSIONS]
    cdef int axis, ndim = 1
    if shape is None and item.itemsize and size % item.itemsize == 0:
        extents[0] = size // item.itemsize
    else:
        fitted = fit_shape(size, item, shape)
        ndim = len(fitted)
        for axis in range(ndim):
            extents[axis] = fitted[axis]
    return array_on(data if data != NULL else <char*>64, item, ndim, extents, NULL,
                    cnp.NPY_ARRAY_WRITEABLE if access & WRITE else 0, owner)
