"""Transfers between plain ndarrays that take less time than drafting a command would.

Nothing is refused here: what is in any way unusual, or wrong, is left to the command.
"""
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memset

from hal.core.brief cimport is_brief
from hal.core.operand cimport holds_pointers
from hal.core.scalars cimport store_quickly
from hal.runtime.grid cimport Grid, Picks, move_grid
from hal.runtime.machine cimport NEAR, path
from hal.runtime.sides cimport DST_SIDE, SRC_SIDE
from hal.runtime.trace cimport is_tracing
from hal.runtime.transfer cimport fill_bytes, move_bytes
from hal.runtime.tuning cimport FEW_ITEMS, ITEM_COST, STAGED_BLOCK_BYTES

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    """
    #define hal_as_array(object) ((PyArrayObject *)(object))
    """
    ctypedef struct Array "PyArrayObject":
        pass
    # NumPy's own declarations would count a reference for each cast.
    Array* as_array "hal_as_array"(object)
    char* data_of "PyArray_BYTES"(const Array*)
    int ndim_of "PyArray_NDIM"(const Array*)
    cnp.npy_intp* shape_of "PyArray_DIMS"(const Array*)
    cnp.npy_intp* strides_of "PyArray_STRIDES"(const Array*)
    int64_t itemsize_of "PyArray_ITEMSIZE"(const Array*)
    int type_of "PyArray_TYPE"(const Array*)
    cnp.PyArray_Descr* descr_of "PyArray_DESCR"(const Array*)
    int PyArray_Pack(cnp.PyArray_Descr*, void* item, object value) except -1
    bint is_same_type "PyArray_EquivTypes"(cnp.PyArray_Descr*, cnp.PyArray_Descr*)
    bint is_writable "PyArray_ISWRITEABLE"(const Array*)
    bint is_native "PyArray_ISNOTSWAPPED"(const Array*)
    bint is_contiguous "PyArray_IS_C_CONTIGUOUS"(const Array*)
    bint is_contiguous_and_native "PyArray_ISCARRAY_RO"(const Array*)


cdef struct Bytes:
    const char* low
    const char* high


cdef inline bint are_apart(Bytes first, Bytes second) noexcept:
    return first.high <= second.low or second.high <= first.low


cdef inline Bytes bytes_from(const Array* array, int64_t size) noexcept:
    return Bytes(data_of(array), data_of(array) + size)


cdef inline int64_t count_from(const Array* array, int first_axis) noexcept:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(first_axis, ndim_of(array)):
        count *= shape_of(array)[axis]
    return count


cdef inline bint is_destination(object dst) noexcept:
    """A structured array is not, since it may be a view of only some fields."""
    return (cnp.PyArray_CheckExact(dst) and is_writable(as_array(dst))
            and type_of(as_array(dst)) != cnp.NPY_VOID
            and not holds_pointers(descr_of(as_array(dst))) and not is_tracing())


cdef inline bint has_same_dtype(const Array* dst, object src) noexcept:
    return cnp.PyArray_CheckExact(src) and (descr_of(dst) == descr_of(as_array(src))
                                            or is_same_type(descr_of(dst), descr_of(as_array(src))))


cdef inline bint has_same_shape(const Array* dst, const Array* src, int first_axis) noexcept:
    cdef int axis
    if ndim_of(dst) != ndim_of(src):
        return False
    for axis in range(first_axis, ndim_of(dst)):
        if shape_of(dst)[axis] != shape_of(src)[axis]:
            return False
    return True


cdef struct Plane:
    Grid grid
    int64_t rows
    int64_t columns


cdef inline Bytes place_side(Plane* plane, int side, const Array* array) noexcept:
    cdef int64_t down = strides_of(array)[0] if ndim_of(array) == 2 else 0
    cdef int64_t across = strides_of(array)[ndim_of(array) - 1]
    plane.grid.row_strides[side], plane.grid.column_strides[side] = down, across
    down, across = down * (plane.rows - 1), across * (plane.columns - 1)
    return Bytes(data_of(array) + min(down, 0) + min(across, 0),
                 data_of(array) + max(down, 0) + max(across, 0) + plane.grid.itemsize)


cdef inline bint open_plane(Plane* plane, const Array* dst, int64_t count, Bytes* written) noexcept:
    """Take a few items in one or two dimensions, if it is plain that no two share a byte."""
    if not (0 < count < 3 * FEW_ITEMS and 0 < ndim_of(dst) <= 2 and itemsize_of(dst) > 0):
        return False
    plane.grid.itemsize, plane.grid.reach = itemsize_of(dst), NEAR
    plane.rows = shape_of(dst)[0] if ndim_of(dst) == 2 else 1
    plane.columns = shape_of(dst)[ndim_of(dst) - 1]
    written[0] = place_side(plane, DST_SIDE, dst)
    cdef int64_t across = llabs(plane.grid.column_strides[DST_SIDE])
    cdef int64_t down = llabs(plane.grid.row_strides[DST_SIDE])
    return across >= plane.grid.itemsize and (
        plane.rows == 1 or down >= across * (plane.columns - 1) + plane.grid.itemsize)


cdef bint copied_tiny(object dst, object src) noexcept:
    if not (is_destination(dst) and has_same_dtype(as_array(dst), src)
            and has_same_shape(as_array(dst), as_array(src), 0)):
        return False
    cdef const Array* target = as_array(dst)
    cdef const Array* source = as_array(src)
    cdef int64_t count = count_from(target, 0), size = count * itemsize_of(target)
    cdef Plane plane
    cdef Bytes written
    if not is_brief(size):
        return False
    if is_contiguous(target) and is_contiguous(source):
        move_bytes(data_of(target), data_of(source), size)
        return True
    if not (open_plane(&plane, target, count, &written)
            and are_apart(written, place_side(&plane, SRC_SIDE, source))):
        return False
    if (plane.grid.column_strides[DST_SIDE] == plane.grid.column_strides[SRC_SIDE]
            == plane.grid.itemsize):  # a row is one item
        plane.grid.itemsize *= plane.columns
        plane.grid.column_strides = plane.grid.row_strides
        plane.rows, plane.columns = 1, plane.rows
    move_grid(&plane.grid, data_of(target), data_of(source), plane.rows, plane.columns, NULL)
    return True


cdef bint filled_tiny(object dst, object value, bint may_warn) except -1:
    if not ((type(value) is float or type(value) is int or isinstance(value, cnp.number))
            and is_destination(dst) and cnp.PyTypeNum_ISNUMBER(type_of(as_array(dst)))):
        return False
    cdef const Array* target = as_array(dst)
    cdef int64_t count = count_from(target, 0), itemsize = itemsize_of(target)
    cdef char* start = data_of(target)
    cdef bint is_flat = is_contiguous(target)
    cdef long double item[2]
    cdef Plane plane
    cdef Bytes written
    if not (is_brief(count * itemsize)
            and (is_flat or open_plane(&plane, target, count, &written))):
        return False
    if not (is_native(target) and store_quickly(<char*>item, <cnp.dtype>descr_of(target), value)):
        if not may_warn:
            return False
        memset(item, 0, sizeof(item))  # padding
        PyArray_Pack(descr_of(target), item, value)
    if is_flat:
        fill_bytes(start, count * itemsize, <char*>item, itemsize)
    else:
        plane.grid.row_strides[SRC_SIDE] = plane.grid.column_strides[SRC_SIDE] = 0
        move_grid(&plane.grid, start, <char*>item, plane.rows, plane.columns, NULL)
    return True


cdef inline int64_t count_picks(Picks* picks, int side, const Array* array, object index,
                                Bytes written) noexcept:
    """Return how many blocks one side has to copy, or -1."""
    picks.indices[side], picks.limits[side] = NULL, shape_of(array)[0]
    if index is None:
        return shape_of(array)[0]
    cdef const Array* indices = as_array(index)
    if not (cnp.PyArray_CheckExact(index) and type_of(indices) == cnp.NPY_INT64
            and ndim_of(indices) == 1 and is_contiguous_and_native(indices)
            and are_apart(written, bytes_from(indices, shape_of(indices)[0] * sizeof(int64_t)))):
        return -1
    picks.indices[side] = <const uint64_t*>data_of(indices)
    return shape_of(indices)[0]


cdef void move_through_stack(const Grid* grid, char* dst, const char* src, int64_t count,
                             const Picks* picks) noexcept:
    """Gather all the blocks and then scatter them, for arrays that overlap."""
    cdef char packed[STAGED_BLOCK_BYTES]
    cdef Picks gather = picks[0], scatter = picks[0]
    gather.indices[DST_SIDE] = scatter.indices[SRC_SIDE] = NULL
    move_grid(grid, packed, src, 1, count, &gather if gather.indices[SRC_SIDE] != NULL else NULL)
    move_grid(grid, dst, packed, 1, count, &scatter if scatter.indices[DST_SIDE] != NULL else NULL)


cdef bint copied_tiny_blocks(object dst, object src, object dst_index, object src_index) noexcept:
    cdef const Array* target = as_array(dst)
    cdef const Array* source = as_array(src)
    cdef Picks picks
    cdef Grid grid
    cdef int side
    if not (is_destination(dst) and has_same_dtype(target, src) and ndim_of(target) > 0
            and has_same_shape(target, source, 1)
            and is_contiguous(target) and is_contiguous(source)
            and (dst_index is not None or src_index is not None)):
        return False
    cdef int64_t block = count_from(target, 1) * itemsize_of(target)
    cdef Bytes written = bytes_from(target, shape_of(target)[0] * block)
    cdef int64_t count = count_picks(&picks, DST_SIDE, target, dst_index, written)
    cdef bint apart = are_apart(written, bytes_from(source, shape_of(source)[0] * block))
    if not (count > 0 and count == count_picks(&picks, SRC_SIDE, source, src_index, written)
            and block > 0 and is_brief(block) and is_brief(count * max(block, ITEM_COST))
            and (apart or count * block <= STAGED_BLOCK_BYTES)):
        return False
    for side in range(2):
        if picks.indices[side] != NULL and not path.all_below(picks.indices[side], count,
                                                              picks.limits[side]):
            return False
        grid.row_strides[side], grid.column_strides[side] = 0, block
    grid.itemsize, grid.reach = block, NEAR
    if apart:
        move_grid(&grid, data_of(target), data_of(source), 1, count, &picks)
    else:
        move_through_stack(&grid, data_of(target), data_of(source), count, &picks)
    return True
