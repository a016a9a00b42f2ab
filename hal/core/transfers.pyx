"""Validates fill, copy, update and discard, and turns each into a command."""
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from hal.core.bits cimport ANY_USAGE, FOR_TRANSFER, POISON, READ, WRITE
from hal.core.captured cimport capture_value
from hal.core.checks cimport (
    debugging, PyLong_AsLongLongAndOverflow, resolve_length, to_length, to_size, WHOLE,
)
from hal.core.command cimport (
    COPY, FILL, NOTHING, Operation, parameters_of, Region, regions_of, shape_of, STRIDED,
    strides_of, UPDATE,
)
from hal.core.draft cimport close_draft, open_immediate_draft, reserve_detail, reserve_operation
from hal.core.foreign cimport adopt, convert_for, is_array
from hal.core.guard cimport may_conflict
from hal.core.immediate cimport run_now
from hal.core.memory cimport BufferView
from hal.core.operand cimport (
    broadcast_strides, cover, descr_of, describe, extents_of, itemsize_of, ndim_of, Operand,
    require_distinct_items,
)

import numpy as np

from hal.core.errors import InvalidArgumentError

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.PyArray_Descr*, void* item, object value) except -1
    bint is_same_type "PyArray_EquivTypes"(cnp.PyArray_Descr*, cnp.PyArray_Descr*)

cdef enum:
    LARGEST_INLINE_UPDATE = 4096  # larger data is captured in an array, which is not moved again
    NO_OFFSET = -2  # unlike 0, this lets arrays be copied item by item, with broadcasting

cdef object ZERO = 0


cdef inline int64_t to_offset(object value, const char* name) except -1:
    return 0 if value is ZERO else to_size(value, name)


cdef inline int64_t to_optional_offset(object value, const char* name) except -1:
    return NO_OFFSET if value is None else to_offset(value, name)


cdef inline bint is_fortran(const Operand* operand) noexcept:
    return cnp.PyArray_IS_F_CONTIGUOUS(<cnp.ndarray>operand.layout)


cdef str summarize(const Operand* operand):
    if operand.layout == NULL:
        return f"{operand.size} bytes"
    return f"{(<object>operand.layout).dtype} of shape {(<object>operand.layout).shape}"


cdef int require_whole(const Operand* operand, const char* name, int64_t offset,
                       int64_t length) except -1:
    if not operand.contiguous and (offset != 0 or length != operand.size):
        raise InvalidArgumentError(
            f"{name.decode()} is not C-contiguous, so it has no byte range ({length} bytes at "
            f"{offset}, of {operand.size}): slice it instead")
    return 0


cdef Operation* reserve_strided(Draft* draft, const char* name, const Operand* shaped,
                                int64_t captured) except NULL:
    """Start a STRIDED command over the items of `shaped`."""
    cdef int ndim = ndim_of(shaped)
    cdef Operation* operation = reserve_operation(draft, STRIDED, name, 2, ndim, captured)
    if ndim:  # NumPy has no shape for a scalar
        memcpy(shape_of(operation), extents_of(shaped), ndim * sizeof(int64_t))
    draft.command.length = shaped.size
    return operation


cdef bint place_typed(Operation* operation, int index, const Operand* operand, int access) noexcept:
    cover(regions_of(operation) + index, operand, access)
    return broadcast_strides(operand, operation.ndim, shape_of(operation),
                             strides_of(operation, index))


cdef void place_packed(Operation* operation, int index, uint64_t address, int64_t itemsize,
                       int access) noexcept:
    """Make a region of the operation's items, side by side in C order."""
    cdef int axis
    cdef int64_t size = itemsize
    for axis in reversed(range(operation.ndim)):
        strides_of(operation, index)[axis] = size
        size *= shape_of(operation)[axis]
    regions_of(operation)[index] = Region(address, 0, size, itemsize, access)


cdef inline int emit_flat(Draft* draft, int kind, uint64_t dst, uint64_t src,
                          int64_t length) noexcept:
    draft.command.kind = kind
    draft.command.dst = dst
    draft.command.src = src
    draft.command.length = length
    return 0


# Copy

cdef inline bint is_same_shape(const Operand* first, const Operand* second) noexcept:
    cdef int axis, ndim = ndim_of(first)
    if ndim != ndim_of(second):
        return False
    for axis in range(ndim):
        if extents_of(first)[axis] != extents_of(second)[axis]:
            return False
    return True


cdef int refuse_mismatch(const char* what, const Operand* dst, const Operand* src) except -1:
    raise InvalidArgumentError(
        f"{what.decode()} mismatch: dst is {summarize(dst)} and src is {summarize(src)}"
        + ("; to write only part of dst, slice it or give a length" if src.size < dst.size
           and what.decode() != "dtype" else ""))


cdef int copy_items(Draft* draft, const Operand* dst, const Operand* src) except -1:
    cdef Operation* operation = reserve_strided(draft, "copy", dst, 0)
    place_typed(operation, 0, dst, WRITE)
    if not place_typed(operation, 1, src, READ):
        refuse_mismatch("shape", dst, src)
    if dst.size == 0:
        return emit_flat(draft, COPY, dst.address, src.address, 0)
    return require_distinct_items(dst, "dst")


cdef int copy_range(Draft* draft, const Operand* dst, const Operand* src, int64_t dst_offset,
                    int64_t src_offset, int64_t length) except -1:
    """Copy between byte ranges, one of which is all of a strided array."""
    cdef Operation* operation
    require_whole(dst, "dst", dst_offset, length)
    require_whole(src, "src", src_offset, length)
    if not dst.contiguous and not src.contiguous:
        return copy_items(draft, dst, src)
    if src.contiguous:
        operation = reserve_strided(draft, "copy", dst, 0)
        place_typed(operation, 0, dst, WRITE)
        place_packed(operation, 1, src.address + src_offset, itemsize_of(dst), READ)
        return require_distinct_items(dst, "dst")
    operation = reserve_strided(draft, "copy", src, 0)
    place_packed(operation, 0, dst.address + dst_offset, itemsize_of(src), WRITE)
    place_typed(operation, 1, src, READ)
    return 0


cdef inline int copy_operands(Draft* draft, const Operand* dst, const Operand* src,
                              int64_t dst_offset, int64_t src_offset, int64_t length) except -1:
    cdef bint whole = dst_offset == src_offset == NO_OFFSET and length == WHOLE
    cdef cnp.PyArray_Descr* dst_type
    cdef cnp.PyArray_Descr* src_type
    dst_offset, src_offset = max(dst_offset, 0), max(src_offset, 0)
    if dst.layout != NULL and src.layout != NULL:
        dst_type = descr_of(dst)
        src_type = descr_of(src)
        if dst_type != src_type and not is_same_type(dst_type, src_type):
            refuse_mismatch("dtype", dst, src)
        if whole:
            if is_same_shape(dst, src) and (dst.contiguous and src.contiguous
                                            or is_fortran(dst) and is_fortran(src)):
                return emit_flat(draft, COPY, dst.address, src.address, dst.size)
            return copy_items(draft, dst, src)
    elif whole and dst.layout != NULL and dst.size != src.size:
        refuse_mismatch("size", dst, src)
    length = resolve_length(src.size, src_offset, length, "src_offset")
    resolve_length(dst.size, dst_offset, length, "dst_offset")
    if dst.contiguous and src.contiguous or dst.size == 0 or src.size == 0:
        return emit_flat(draft, COPY, dst.address + dst_offset, src.address + src_offset, length)
    return copy_range(draft, dst, src, dst_offset, src_offset, length)


cdef inline int copy_whole(Draft* draft, const Operand* dst, const Operand* src) except -1:
    return copy_operands(draft, dst, src, NO_OFFSET, NO_OFFSET, WHOLE)


cdef int draft_copy(Draft* draft, object dst, object src, object dst_offset, object src_offset,
                    object length) except -1:
    cdef Operand target, source
    # Numbers first: converting one can run Python code, which could reshape an array.
    cdef int64_t dst_start = to_optional_offset(dst_offset, "dst_offset")
    cdef int64_t src_start = to_optional_offset(src_offset, "src_offset")
    cdef int64_t size = to_length(length, "length")
    describe(draft, &target, dst, "dst", WRITE, FOR_TRANSFER)
    describe(draft, &source, src, "src", READ, FOR_TRANSFER)
    return copy_operands(draft, &target, &source, dst_start, src_start, size)


cdef int draft_read(Draft* draft, object dst, Memory src, object offset) except -1:
    cdef Operand target, source
    cdef int64_t start = to_offset(offset, "offset")
    describe(draft, &target, dst, "dst", WRITE, FOR_TRANSFER)
    describe(draft, &source, src, "the buffer", READ, FOR_TRANSFER)
    return copy_operands(draft, &target, &source, 0, start, target.size)


# Update

cdef object snapshot_of(Draft* reading, const Operand* source):
    """Return a private copy of `source`, typed or untyped as it is."""
    cdef Operand target
    cdef Memory memory
    if source.layout == NULL:
        copied = np.empty(source.size, np.uint8)
    else:
        copied = np.empty((<object>source.layout).shape, (<object>source.layout).dtype)
    describe(reading, &target, copied, "data", WRITE, FOR_TRANSFER)
    copy_whole(reading, &target, source)
    run_now(reading)
    if source.layout != NULL:
        return copied
    memory = Memory.__new__(Memory)
    memory.address, memory.size, memory.owner = target.address, target.size, copied
    memory.access_bits, memory.usage_bits = READ, ANY_USAGE
    return memory


cdef int capture(Draft* draft, const Operand* target, object data, int64_t offset) except -1:
    cdef Draft reading  # so that the command does not hold on to `data`
    cdef Operand source
    open_immediate_draft(&reading, True)
    try:
        describe(&reading, &source, data, "data", READ, FOR_TRANSFER)
        if reading.has_slots:
            raise InvalidArgumentError("update captures its data now, and a slot has none yet")
        copy_operands(draft, target, &source, offset, NO_OFFSET, WHOLE)
        if (draft.command.kind == COPY and draft.command.length <= LARGEST_INLINE_UPDATE
                and not reading.off_host and not may_conflict()):
            memcpy(reserve_detail(draft, draft.command.length), <void*>source.address,
                   draft.command.length)
            return emit_flat(draft, UPDATE, draft.command.dst, 0, draft.command.length)
        describe(draft, &source, snapshot_of(&reading, &source), "data", READ, FOR_TRANSFER)
        return copy_operands(draft, target, &source, offset, NO_OFFSET, WHOLE)
    finally:
        close_draft(&reading)


cdef int draft_update(Draft* draft, object dst, object data, object offset) except -1:
    cdef Operand target
    cdef int64_t start = to_optional_offset(offset, "offset")
    describe(draft, &target, dst, "dst", WRITE, FOR_TRANSFER)
    return capture(draft, &target, data, start)


# Fill

cdef inline int require_whole_patterns(int64_t offset, int64_t length,
                                       int64_t pattern_length) except -1:
    if pattern_length > 1 and (offset % pattern_length or length % pattern_length):
        raise InvalidArgumentError(f"offset ({offset}) and length ({length}) must be multiples "
                                   f"of the pattern's {pattern_length} bytes")
    return 0


cdef char* reserve_fill(Draft* draft, const Operand* dst, int64_t offset, int64_t length,
                        int64_t pattern_length) except NULL:
    """Make the command, and return where its pattern goes."""
    cdef Operation* operation
    cdef char* pattern
    require_whole_patterns(offset, length, pattern_length)
    if dst.contiguous or length == dst.size and (length == 0 or is_fortran(dst)):
        emit_flat(draft, FILL, dst.address + offset, 0, length)
        return <char*>reserve_detail(draft, pattern_length)
    require_whole(dst, "dst", offset, length)
    require_distinct_items(dst, "dst")
    operation = reserve_strided(draft, "fill", dst, pattern_length)
    pattern = <char*>parameters_of(operation)
    place_typed(operation, 0, dst, WRITE)
    memset(strides_of(operation, 1), 0, operation.ndim * sizeof(int64_t))
    regions_of(operation)[1] = Region(pattern - <char*>operation, 0, pattern_length,
                                      pattern_length, 0)
    return pattern


cdef int repeat_operand(Draft* draft, const Operand* dst, const Operand* pattern, int64_t offset,
                        int64_t length) except -1:
    """Fill a range of contiguous memory with bytes that are read when the command runs."""
    if pattern.size == 0:
        raise InvalidArgumentError("the pattern is empty")
    require_whole_patterns(offset, length, pattern.size)
    require_whole(dst, "dst", offset, length)
    if length == 0:
        return emit_flat(draft, COPY, dst.address, pattern.address, 0)
    cdef Operation* operation = reserve_operation(draft, STRIDED, "fill", 2, 1, 0)
    draft.command.length = length
    shape_of(operation)[0], strides_of(operation, 1)[0] = length // pattern.size, 0
    place_packed(operation, 0, dst.address + offset, pattern.size, WRITE)
    regions_of(operation)[1] = Region(pattern.address, 0, pattern.size, pattern.size, READ)
    return 0


cdef inline bint is_other_memory(object value) noexcept:
    return PyObject_CheckBuffer(value) and not isinstance(value, (cnp.ndarray, cnp.generic))


cdef bytes to_pattern(Draft* draft, object pattern):
    if is_array(pattern):
        capture_value(draft, pattern, "pattern", True)
        return adopt(pattern, "pattern").tobytes()
    if isinstance(pattern, np.generic) and not pattern.dtype.hasobject:
        return pattern.tobytes()
    if is_other_memory(pattern):
        capture_value(draft, pattern, "pattern", False)
        return bytes(memoryview(pattern))
    raise TypeError("a pattern for untyped memory is bytes, an array, a NumPy scalar or an int "
                    f"from 0 to 255, not {type(pattern).__name__}")


cdef int fill_untyped(Draft* draft, const Operand* dst, object pattern, int64_t offset,
                      int64_t length) except -1:
    cdef int overflow
    cdef int64_t number
    cdef Operand source
    if isinstance(pattern, int):
        number = PyLong_AsLongLongAndOverflow(pattern, &overflow)
        if not 0 <= number <= 255:
            raise InvalidArgumentError(f"an int pattern is one byte, from 0 to 255, not {pattern}: "
                                       "pass a NumPy scalar for a wider one")
        reserve_fill(draft, dst, offset, length, 1)[0] = <char>number
        return 0
    if type(pattern) is not bytes:
        if isinstance(pattern, cnp.number):
            cnp.PyArray_ScalarAsCtype(pattern, reserve_fill(
                draft, dst, offset, length, cnp.PyArray_DescrFromScalar(pattern).itemsize))
            return 0
        if isinstance(pattern, Memory) or (
                not draft.runs_now and is_array(pattern)
                and cnp.PyArray_IS_C_CONTIGUOUS(adopt(pattern, "pattern"))):
            describe(draft, &source, pattern, "pattern", READ, FOR_TRANSFER)
            return repeat_operand(draft, dst, &source, offset, length)
        pattern = to_pattern(draft, pattern)
    if PyBytes_GET_SIZE(pattern) == 0:
        raise InvalidArgumentError("the pattern is empty")
    memcpy(reserve_fill(draft, dst, offset, length, PyBytes_GET_SIZE(pattern)),
           PyBytes_AS_STRING(pattern), PyBytes_GET_SIZE(pattern))
    return 0


cdef int fill_from_operand(Draft* draft, const Operand* dst, object value, int64_t offset,
                           int64_t length) except -1:
    cdef Operand source
    describe(draft, &source, value, "pattern", READ, FOR_TRANSFER)
    if length == dst.size:
        return copy_whole(draft, dst, &source)
    if source.size != itemsize_of(&source):
        raise InvalidArgumentError("offset and length go with a single value, not an array")
    if not is_same_type(descr_of(dst), descr_of(&source)):
        refuse_mismatch("dtype", dst, &source)
    return repeat_operand(draft, dst, &source, offset, length)


cdef int fill_typed(Draft* draft, const Operand* dst, object value, int64_t offset,
                    int64_t length) except -1:
    cdef int64_t itemsize = itemsize_of(dst)
    cdef char* item
    cdef cnp.ndarray array
    if cnp.PyArray_ISNUMBER(<cnp.ndarray>dst.layout) and cnp.PyArray_IsAnyScalar(value):
        item = reserve_fill(draft, dst, offset, length, itemsize)
        memset(item, 0, itemsize)  # padding
        return PyArray_Pack(descr_of(dst), item, value)
    if type(value) is BufferView:
        return fill_from_operand(draft, dst, value, offset, length)
    if is_array(value):
        array = adopt(value, "pattern")
        # A single value that is taken at once can use the faster loops of a plain fill.
        if is_same_type(descr_of(dst), cnp.PyArray_DESCR(array)) and not (
                draft.runs_now and cnp.PyArray_SIZE(array) == 1):
            return fill_from_operand(draft, dst, array, offset, length)
        capture_value(draft, value, "pattern", True)
    elif is_other_memory(value):
        capture_value(draft, value, "pattern", False)
    array = convert_for(<cnp.ndarray>dst.layout, value)
    if cnp.PyArray_SIZE(array) != 1:
        return fill_from_operand(draft, dst, array, offset, length)
    memcpy(reserve_fill(draft, dst, offset, length, itemsize), array.data, itemsize)
    return 0


cdef int draft_fill(Draft* draft, object dst, object pattern, object offset,
                    object length) except -1:
    cdef Operand target
    cdef int64_t start = to_offset(offset, "offset")
    cdef int64_t size = to_length(length, "length")
    describe(draft, &target, dst, "dst", WRITE, FOR_TRANSFER)
    size = resolve_length(target.size, start, size, "offset")
    if target.layout == NULL:
        return fill_untyped(draft, &target, pattern, start, size)
    return fill_typed(draft, &target, pattern, start, size)


cdef int draft_discard(Draft* draft, object dst, object offset, object length) except -1:
    cdef Operand target
    cdef int64_t start = to_offset(offset, "offset")
    cdef int64_t size = to_length(length, "length")
    describe(draft, &target, dst, "dst", WRITE, ANY_USAGE)
    size = resolve_length(target.size, start, size, "offset")
    require_whole(&target, "dst", start, size)
    cdef int64_t itemsize = 1 if target.contiguous else itemsize_of(&target)
    memset(reserve_fill(draft, &target, start, size, itemsize), POISON, itemsize)
    return 0 if debugging else emit_flat(draft, NOTHING, 0, 0, 0)
