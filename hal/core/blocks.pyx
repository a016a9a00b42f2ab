"""Validates copy_blocks and turns it into a command."""
cimport numpy as cnp
from cpython.long cimport PyLong_CheckExact
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.stdint cimport INT64_MAX, INT64_MIN, UINT64_MAX, int64_t, uint64_t
from libc.stdio cimport snprintf
from libc.string cimport memset

from hal.core.bits cimport FOR_TRANSFER, READ, WRITE
from hal.core.checks cimport PyLong_AsLongLongAndOverflow, to_axis, to_integer, to_length
from hal.core.command cimport (
    BLOCKS,
    MOST_DIMENSIONS,
    Operation,
    Region,
    parameters_of,
    regions_of,
    shape_of,
    strides_of,
)
from hal.core.draft cimport Draft, reserve_operation
from hal.core.foreign cimport require_plain
from hal.core.operand cimport (
    Operand,
    cover,
    describe,
    extents_of,
    require_distinct_items,
    steps_of,
)
from hal.native.kernel cimport MESSAGE_SIZE
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE, BlockSide
from hal.runtime.tuning cimport ITEM_COST

from hal.core.errors import InvalidArgumentError, OutOfRangeError

cnp.import_array()

cdef const char* NAMES[2]
cdef const char* INDEX_NAMES[2]
NAMES[DST_SIDE], NAMES[SRC_SIDE] = "dst", "src"
INDEX_NAMES[DST_SIDE], INDEX_NAMES[SRC_SIDE] = "dst_index", "src_index"


cdef struct Side:
    Operand operand
    Operand index  # if that is an array
    BlockSide layout
    int64_t length  # of the index; -1 if it is absent
    bint is_sliced  # its blocks are slices of an array, and not runs of bytes


cdef struct BlockShape:
    int axis
    int ndim
    int64_t itemsize
    int64_t size
    int64_t extents[MOST_DIMENSIONS]


cdef void describe_bad_index(char* message, const BlockSide* layout, int side, int64_t position,
                             uint64_t bits) noexcept nogil:
    cdef bint negative = layout.is_signed and <int64_t>bits < 0
    snprintf(message, MESSAGE_SIZE, "%s[%lld] is %s%llu, and %s has %lld blocks", INDEX_NAMES[side],
             <long long>position, <const char*>"-" if negative else <const char*>"",
             <unsigned long long>(-bits if negative else bits), NAMES[side],
             <long long>layout.block_count)


cdef tuple to_integers(object index, const char* name):
    """Return a list of indices as a tuple of exact ints, and None for anything else."""
    if cnp.PyArray_CheckExact(index) or not isinstance(index, (list, tuple, range)):
        return None
    # Unlike tuple(), list() asks for the length first, and so refuses a huge range at once.
    cdef tuple listed = tuple(list(index) if isinstance(index, range) else index)
    for item in listed:
        if not PyLong_CheckExact(item):
            break
    else:
        return listed
    for position, item in enumerate(listed):
        require_plain(item, name)
        if isinstance(item, bool) or not PyIndex_Check(item):
            raise TypeError(f"{name.decode()}[{position}] must be an integer, not "
                            f"{type(item).__name__}")
    return tuple([PyNumber_Index(item) for item in listed])


cdef int describe_index(Draft* draft, Side* side, object index, tuple listed,
                        const char* name) except -1:
    cdef BlockSide* layout = &side.layout
    memset(layout, 0, sizeof(BlockSide))
    side.length = -1
    if index is None:
        return 0
    if listed is not None:
        side.length = len(listed)
        layout.index_size = layout.index_stride = sizeof(int64_t)
        layout.is_signed = True
        return 0
    describe(draft, &side.index, index, name, READ, FOR_TRANSFER)
    if side.index.layout == NULL:
        raise TypeError(f"{name.decode()} is untyped memory; give it an integer dtype, as with "
                        f"Buffer.view")
    cdef cnp.ndarray array = <cnp.ndarray>side.index.layout
    if not cnp.PyArray_ISINTEGER(array):
        raise TypeError(f"{name.decode()} has dtype {array.dtype}, and must hold integers")
    if cnp.PyArray_NDIM(array) != 1:
        raise InvalidArgumentError(f"{name.decode()} has shape {(<object>array).shape}, and must "
                                   f"have one dimension")
    side.length = cnp.PyArray_DIM(array, 0)
    layout.index_size = cnp.PyArray_ITEMSIZE(array)
    layout.index_stride = cnp.PyArray_STRIDE(array, 0)
    layout.is_signed = cnp.PyArray_ISSIGNED(array)
    layout.is_swapped = cnp.PyArray_ISBYTESWAPPED(array)
    return 0


cdef int set_skip(BlockSide* layout, object skip) except -1:
    if not INT64_MIN <= skip <= UINT64_MAX:
        raise OutOfRangeError("skip is past 64 bits")
    # A value that the index cannot hold must not match another that has its bits.
    layout.skips = layout.index_size and (skip <= INT64_MAX if layout.is_signed else skip >= 0)
    layout.skip = <uint64_t>(skip & UINT64_MAX)
    return 0


cdef int capture(int64_t* captured, tuple listed, const BlockSide* layout, int side) except -1:
    cdef char message[MESSAGE_SIZE]
    cdef int64_t position, index
    cdef int overflow
    for position in range(len(listed)):
        item = listed[position]
        index = PyLong_AsLongLongAndOverflow(item, &overflow)
        if overflow:
            raise OutOfRangeError(f"{INDEX_NAMES[side].decode()}[{position}] is past 64 bits")
        if not (0 <= index < layout.block_count or layout.skips and index == layout.skip):
            describe_bad_index(message, layout, side, position, index)
            raise OutOfRangeError(message.decode())
        captured[position] = index
    return 0


cdef int slice_block(BlockShape* block, cnp.ndarray array, object axis) except -1:
    cdef int other
    block.axis = to_axis(axis, cnp.PyArray_NDIM(array))
    block.ndim = 0
    block.size = block.itemsize = cnp.PyArray_ITEMSIZE(array)
    for other in range(cnp.PyArray_NDIM(array)):
        if other != block.axis:
            block.extents[block.ndim] = cnp.PyArray_DIM(array, other)
            block.size *= block.extents[block.ndim]
            block.ndim += 1
    return 0


cdef int require_same_dtype(cnp.ndarray dst, cnp.ndarray src) except -1:
    if not cnp.PyArray_EquivArrTypes(dst, src):
        raise InvalidArgumentError(f"dtype mismatch: dst is {dst.dtype} and src is {src.dtype}")
    return 0


cdef int require_like_slices(cnp.ndarray dst, cnp.ndarray src, int axis) except -1:
    cdef int other, ndim = cnp.PyArray_NDIM(dst)
    cdef bint alike = ndim == cnp.PyArray_NDIM(src)
    for other in range(ndim if alike else 0):
        alike &= other == axis or cnp.PyArray_DIM(dst, other) == cnp.PyArray_DIM(src, other)
    if not alike:
        raise InvalidArgumentError(f"dst has shape {(<object>dst).shape} and src has "
                                   f"{(<object>src).shape}: only axis {axis} may differ")
    return 0


cdef int shape_block(BlockShape* block, Side* sides, int64_t size, object axis) except -1:
    """Decide what one block is. A block_size makes bytes of C-contiguous arrays."""
    cdef int side, sliced = -1
    if size == 0:
        raise InvalidArgumentError("block_size is 0, and must be at least 1")
    for side in range(2):
        sides[side].is_sliced = sides[side].operand.layout != NULL and not (
            size > 0 and axis == 0 and sides[side].operand.contiguous)
        if sides[side].is_sliced:
            sliced = side
    if sides[DST_SIDE].operand.layout != NULL and sides[SRC_SIDE].operand.layout != NULL:
        require_same_dtype(<cnp.ndarray>sides[DST_SIDE].operand.layout,
                           <cnp.ndarray>sides[SRC_SIDE].operand.layout)
    if sliced < 0:
        block.axis = to_axis(axis, 1)
        if size < 0:
            raise InvalidArgumentError("block_size is needed, since dst and src are both untyped")
        block.ndim = block.itemsize = 1
        block.size = block.extents[0] = size
        return 0
    slice_block(block, <cnp.ndarray>sides[sliced].operand.layout, axis)
    if size > 0 and size != block.size:
        raise InvalidArgumentError(f"block_size is {size}, and a slice of {NAMES[sliced].decode()} "
                                   f"along axis {block.axis} has {block.size} bytes")
    if sides[DST_SIDE].is_sliced and sides[SRC_SIDE].is_sliced:
        require_like_slices(<cnp.ndarray>sides[DST_SIDE].operand.layout,
                            <cnp.ndarray>sides[SRC_SIDE].operand.layout, block.axis)
    return 0


cdef void lay_out_blocks(Side* side, const BlockShape* block, int64_t* strides) noexcept:
    cdef BlockSide* layout = &side.layout
    cdef int axis
    if side.is_sliced:
        layout.block_count = extents_of(&side.operand)[block.axis]
        layout.block_stride = steps_of(&side.operand)[block.axis]
        for axis in range(block.ndim):
            strides[axis] = steps_of(&side.operand)[axis + (axis >= block.axis)]
        return
    layout.block_count = side.operand.size // block.size if block.size else INT64_MAX
    layout.block_stride = block.itemsize
    for axis in range(block.ndim - 1, -1, -1):
        strides[axis] = layout.block_stride
        layout.block_stride *= block.extents[axis]


cdef int64_t count_pairs(const Side* sides) except -1:
    """An array with no index is used whole; untyped memory may have blocks to spare."""
    cdef int64_t blocks, count = max(sides[DST_SIDE].length, sides[SRC_SIDE].length)
    cdef int side
    if count < 0:
        side = SRC_SIDE if sides[SRC_SIDE].layout.block_count != INT64_MAX else DST_SIDE
        count = sides[side].layout.block_count
    for side in range(2):
        blocks = sides[side].layout.block_count
        if 0 <= sides[side].length != count:
            raise InvalidArgumentError(f"dst_index has {sides[DST_SIDE].length} entries and "
                                       f"src_index has {sides[SRC_SIDE].length}")
        if sides[side].length < 0 and blocks != count:
            if sides[side].operand.layout != NULL:
                raise InvalidArgumentError(f"{NAMES[side].decode()} has {blocks} blocks and no "
                                           f"index, and there are {count} to copy")
            if blocks < count:
                raise OutOfRangeError(f"{NAMES[side].decode()} has {blocks} blocks, and there are "
                                      f"{count} to copy")
    return count


cdef int draft_copy_blocks(Draft* draft, object dst, object src, object dst_index,
                           object src_index, object block_size, object axis,
                           object skip) except -1:
    cdef Side sides[2]
    cdef BlockShape block
    cdef int64_t strides[2][MOST_DIMENSIONS]
    cdef int side, inner
    # Numbers first: converting one can run Python code, which could reshape an array.
    cdef int64_t size = to_length(block_size, "block_size")
    axis = to_integer(axis, "axis")
    if skip is not None:
        skip = to_integer(skip, "skip")
    dst_list, src_list = to_integers(dst_index, "dst_index"), to_integers(src_index, "src_index")
    describe(draft, &sides[DST_SIDE].operand, dst, "dst", WRITE, FOR_TRANSFER)
    describe(draft, &sides[SRC_SIDE].operand, src, "src", READ, FOR_TRANSFER)
    describe_index(draft, &sides[DST_SIDE], dst_index, dst_list, "dst_index")
    describe_index(draft, &sides[SRC_SIDE], src_index, src_list, "src_index")
    if not sides[DST_SIDE].operand.contiguous:
        require_distinct_items(&sides[DST_SIDE].operand, "dst")
    shape_block(&block, sides, size, axis)
    for side in range(2):
        lay_out_blocks(&sides[side], &block, strides[side])
        if skip is not None:
            set_skip(&sides[side].layout, skip)
    cdef int64_t count = count_pairs(sides)
    if <double>count * (<double>block.size + ITEM_COST) > 2.0 ** 58:
        raise OutOfRangeError(f"{count} blocks of {block.size} bytes are more than 2**58 bytes")

    cdef int64_t list_bytes = count * sizeof(int64_t)
    cdef Operation* operation = reserve_operation(
        draft, BLOCKS, "copy_blocks", 4, block.ndim,
        sizeof(BlockParameters) + list_bytes * ((dst_list is not None) + (src_list is not None)))
    cdef BlockParameters* parameters = <BlockParameters*>parameters_of(operation)
    cdef char* captured = <char*>(parameters + 1)
    cdef Region* region
    draft.command.length = count * (block.size + ITEM_COST)
    parameters.count = count
    for side in range(2):
        parameters.sides[side] = sides[side].layout
        for inner in range(block.ndim):
            shape_of(operation)[inner] = block.extents[inner]
            strides_of(operation, side)[inner] = strides[side][inner]
            strides_of(operation, FIRST_INDEX_REGION + side)[inner] = 0
        region = regions_of(operation) + side
        cover(region, &sides[side].operand, WRITE if side == DST_SIDE else READ)
        region.itemsize = block.itemsize
        if sides[side].length < 0 and not sides[side].is_sliced:
            region.high = count * block.size
        region += FIRST_INDEX_REGION
        listed = dst_list if side == DST_SIDE else src_list
        if listed is not None:
            capture(<int64_t*>captured, listed, &sides[side].layout, side)
            region[0] = Region(captured - <char*>operation, 0, list_bytes, sizeof(int64_t), 0)
            captured += list_bytes
        elif sides[side].length < 0:
            region[0] = Region(0, 0, 0, 0, 0)
        else:
            cover(region, &sides[side].index, READ)
    return 0
