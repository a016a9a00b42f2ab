"""stack and concatenate."""
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from hal.arrays cimport new_array
from hal.core cimport backend
from hal.core.bits cimport FOR_TRANSFER, WRITE
from hal.core.captured cimport wait_for_literal
from hal.core.checks cimport to_axis, to_integer, to_wait
from hal.core.command cimport Access, MOST_DIMENSIONS
from hal.core.conversion cimport Conversion, find_conversion
from hal.core.draft cimport Draft, close_draft, open_draft
from hal.core.float_errors cimport report_flags_now
from hal.core.footprint cimport conflict
from hal.core.foreign cimport adopt, literal_to_array, require_plain
from hal.core.guard cimport may_conflict, wait_for_conflicts
from hal.core.immediate cimport execute_with
from hal.core.memory cimport BufferView, check_owner, Memory, owner_of, Revocable, to_dtype
from hal.core.operand cimport access_to, describe, Operand, require_distinct_items
from hal.core.run cimport Run, open_run
from hal.core.tensors cimport adopt_tensor, is_tensor
from hal.native.fenv cimport FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
from hal.native.ndarray cimport array_on
from hal.native.sync cimport load_relaxed, store_relaxed
from hal.runtime.casts cimport NOT_A_NUMBER
from hal.runtime.converted cimport Format
from hal.runtime.joined cimport Join, Piece, copy_joined
from hal.runtime.trace cimport Span, close_span, is_tracing, open_span
from hal.runtime.tuning cimport ITEM_COST

import numpy as np

from hal.arrays import clone
from hal.core.errors import InvalidArgumentError, OutOfRangeError
from hal.immediate import copy

cnp.import_array()


cdef extern from *:
    bint sum_overflows "__builtin_add_overflow"(int64_t, int64_t, int64_t* total)
    cnp.dtype result_type "PyArray_ResultType"(cnp.npy_intp, void* arrays, cnp.npy_intp count,
                                               void* dtypes)
    PyObject** PySequence_Fast_ITEMS(list)
    bint can_cast "PyArray_CanCastTypeTo"(cnp.dtype, cnp.dtype, cnp.NPY_CASTING)

cdef extern from "numpy/ndarraytypes.h":
    enum:
        NPY_HALF  # the last of the numbers

cdef enum Manner:
    STACKED       # along a new axis
    CONCATENATED  # along an axis that the inputs have
    FLATTENED     # each input counts as one axis in C order

cdef object PLAIN_DATA = (list, tuple, range, int, float, complex, str, np.generic)


cdef struct Joining:
    Manner manner
    Join join
    int64_t size
    int64_t shape[MOST_DIMENSIONS]
    bint has_views  # an input is a BufferView, which only a command may read
    bint may_wait  # for queued work that conflicts
    bint has_one_dtype
    bint is_contiguous  # every input is, in C order
    Format formats[2 * (NPY_HALF + 1)]  # of the inputs, by type number and byte order


cdef inline cnp.ndarray layout_of(object source):
    return <cnp.ndarray>source if cnp.PyArray_CheckExact(source) else (<BufferView>source).layout


cdef object to_source(object value, Joining* joining):
    if cnp.PyArray_CheckExact(value):
        return value
    if is_tensor(value):
        return adopt_tensor(value, "an input")
    if isinstance(value, BufferView):
        joining.has_views = True
        return value
    if isinstance(value, PLAIN_DATA):
        if joining.may_wait:
            wait_for_literal(value)
        return literal_to_array(value, None, "an input")
    if not isinstance(value, Memory):
        value = adopt(value, "an input")
    if isinstance(value, Memory):
        raise TypeError("an input is untyped memory; give it a dtype, as with Buffer.view")
    return value


cdef tuple to_sources(object arrays, Joining* joining):
    """Return the inputs as exact ndarrays and BufferViews."""
    if cnp.PyArray_Check(arrays):  # its items may be bare scalars, which are read at once
        require_plain(arrays, "arrays")
        if joining.may_wait:
            wait_for_literal(arrays)
    cdef tuple sources = tuple(arrays)
    if not sources:
        raise InvalidArgumentError("arrays is empty, and needs at least one array")
    joining.has_views = False
    for source in sources:
        if not cnp.PyArray_CheckExact(source):
            return tuple([to_source(source, joining) for source in sources])
    return sources


cdef int refuse_shape(const Joining* joining, tuple sources, int64_t position) except -1:
    rule = ("they must be the same" if joining.manner == STACKED
            else f"only axis {joining.join.axis} may differ")
    raise InvalidArgumentError(f"arrays[0] has shape {sources[0].shape} and arrays[{position}] has "
                               f"{sources[position].shape}: {rule}")


cdef inline int64_t extent_of(const Joining* joining, cnp.ndarray layout) noexcept:
    if joining.manner == CONCATENATED:
        return cnp.PyArray_DIM(layout, joining.join.axis)
    return 1 if joining.manner == STACKED else cnp.PyArray_SIZE(layout)


cdef int measure(Joining* joining, tuple sources, object axis) except -1:
    """Check the inputs' shapes, and work out the result's."""
    cdef cnp.ndarray layout, first = layout_of(sources[0])
    cdef int other, ndim = 0 if joining.manner == FLATTENED else first.ndim
    cdef int64_t position, total = 0
    cdef bint inserts = joining.manner != CONCATENATED
    if ndim + inserts > MOST_DIMENSIONS:
        raise OutOfRangeError(f"the inputs have {ndim} dimensions, and {MOST_DIMENSIONS} is the "
                              f"limit for the result")
    if ndim + inserts == 0:
        raise InvalidArgumentError("arrays[0] has no dimensions, and so no axis to join along")
    cdef int joined = to_axis(axis, ndim + inserts)
    joining.join.ndim, joining.join.axis = ndim + inserts, joined
    joining.has_one_dtype = joining.is_contiguous = True
    for position in range(len(sources)):
        layout = layout_of(sources[position])
        if layout.ndim != ndim and joining.manner != FLATTENED:
            refuse_shape(joining, sources, position)
        for other in range(ndim):
            if layout.shape[other] != first.shape[other] and (inserts or other != joined):
                refuse_shape(joining, sources, position)
        if sum_overflows(total, extent_of(joining, layout), &total):
            raise OutOfRangeError("the result's length along the axis is past 64 bits")
        joining.is_contiguous &= cnp.PyArray_IS_C_CONTIGUOUS(layout)
        if cnp.PyArray_DESCR(layout) != cnp.PyArray_DESCR(first):
            joining.has_one_dtype &= cnp.PyArray_EquivArrTypes(layout, first)
    for other in range(ndim):
        joining.shape[other + (inserts and other >= joined)] = first.shape[other]
    joining.shape[joined] = total
    return 0


cdef list list_dtypes(tuple sources):
    """Return the inputs' dtypes, without most repeats."""
    cdef list dtypes = [layout_of(sources[0]).descr]
    for source in sources:
        dtype = layout_of(source).descr
        if dtype is not dtypes[-1] and dtype is not dtypes[0]:
            dtypes.append(dtype)
    return dtypes


cdef cnp.dtype promote(const Joining* joining, tuple sources):
    cdef cnp.ndarray first = layout_of(sources[0])
    if joining.has_one_dtype and cnp.PyArray_ISNUMBER(first) and cnp.PyArray_ISNOTSWAPPED(first):
        return first.descr
    cdef list dtypes = list_dtypes(sources)
    return to_dtype(result_type(0, NULL, len(dtypes), <void*>PySequence_Fast_ITEMS(dtypes)))


cdef void execute_join(void* state, Run* run) noexcept nogil:
    cdef Joining* joining = <Joining*>state
    cdef Span span
    if not is_tracing():
        copy_joined(&run.context, &joining.join)
        return
    open_span(&span, <const char*>"stack" if joining.manner == STACKED
              else <const char*>"concatenate")
    copy_joined(&run.context, &joining.join)
    close_span(&span, joining.size)


cdef int plan_conversions(Joining* joining, Piece* pieces, cnp.dtype result,
                          tuple sources) except -1:
    cdef Join* join = &joining.join
    cdef Conversion conversion = Conversion(0, NOT_A_NUMBER, NOT_A_NUMBER)
    cdef cnp.dtype dtype, native = cnp.PyArray_DescrFromType(result.type_num)
    cdef uint64_t seen = 0, converted = 0  # a bit for each of the formats
    cdef int64_t position
    cdef int key
    find_conversion(&conversion, result, native, True, "concatenate")
    join.format.swap, join.widest = conversion.swap, result.itemsize
    for position in range(join.count):
        dtype = (<cnp.ndarray>sources[position]).descr
        key = 2 * dtype.type_num + cnp.PyArray_ISNBO(dtype.byteorder)
        if not seen >> key & 1:
            seen |= <uint64_t>1 << key
            conversion = Conversion(0, NOT_A_NUMBER, NOT_A_NUMBER)
            find_conversion(&conversion, dtype, native, False, "concatenate")
            joining.formats[key] = Format(dtype.itemsize, conversion.cast, conversion.swap)
            if conversion.cast != NOT_A_NUMBER or conversion.swap != join.format.swap:
                converted |= <uint64_t>1 << key
                join.widest = max(join.widest, dtype.itemsize)
            if conversion.cast != NOT_A_NUMBER:
                join.format.number = conversion.loop_type
                if not can_cast(dtype, native, cnp.NPY_SAFE_CASTING):
                    join.watched = FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID
        if converted >> key & 1:
            pieces[position].format = &joining.formats[key]
    return 0


cdef bint are_plain(cnp.ndarray result, tuple sources) noexcept:
    """Whether all are in C order, aligned and in this machine's byte order."""
    for source in sources:
        if not cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>source):
            return False
    return cnp.PyArray_ISCARRAY_RO(result)


cdef int copy_together(Joining* joining, cnp.ndarray result, tuple sources, bint casts) except -1:
    """Run one job, on copies of the shapes and strides: other threads could change them."""
    cdef Join* join = &joining.join
    cdef int64_t small[512]
    cdef int64_t dst_strides[MOST_DIMENSIONS]
    cdef int64_t position, end = 0, count = len(sources)
    cdef int axis, pitch = join.ndim
    cdef bint inserts = joining.manner != CONCATENATED
    cdef cnp.ndarray source
    cdef Run run
    if (are_plain(result, sources) if casts
            else joining.is_contiguous and cnp.PyArray_IS_C_CONTIGUOUS(result)):
        pitch = 0
    cdef size_t room = count * (sizeof(Piece) + pitch * sizeof(int64_t))
    cdef Piece* pieces = <Piece*>small if room <= sizeof(small) else <Piece*>PyMem_Malloc(room)
    if pieces == NULL:
        raise MemoryError()
    cdef int64_t* strides = <int64_t*>(pieces + count)
    memcpy(dst_strides, result.strides, pitch * sizeof(int64_t))
    join.dst, join.shape, join.widest, join.watched = result.data, joining.shape, 0, 0
    join.format = Format(cnp.PyArray_ITEMSIZE(result), NOT_A_NUMBER, 0)
    store_relaxed(&join.raised, 0)
    join.dst_strides, join.src_strides = dst_strides, strides if pitch else NULL
    join.pieces, join.count = pieces, count
    for position in range(count):
        source = <cnp.ndarray>sources[position]
        end += extent_of(joining, source)
        pieces[position] = Piece(source.data, end, NULL)
        for axis in range(pitch):
            if inserts and axis == join.axis:
                strides[axis] = cnp.PyArray_ITEMSIZE(source)
            else:
                strides[axis] = source.strides[axis - (inserts and axis > join.axis)]
        strides += pitch
    try:
        if casts:
            plan_conversions(joining, pieces, result.descr, sources)
        open_run(&run, NULL, 0, 0)
        execute_with(backend.host, execute_join, joining, &run, joining.size + count * ITEM_COST)
    finally:
        if pieces != <Piece*>small:
            PyMem_Free(pieces)
    if load_relaxed(&join.raised):
        report_flags_now("cast", load_relaxed(&join.raised))
    return 0


cdef int copy_singly(const Joining* joining, cnp.ndarray result, tuple sources) except -1:
    """Copy each input to a view of its place, and leave conversions to NumPy."""
    cdef cnp.npy_intp strides[MOST_DIMENSIONS]
    cdef cnp.ndarray layout, place
    cdef char* start = result.data
    cdef int axis, joined = joining.join.axis
    cdef int64_t step = result.strides[joined], packed
    for source in sources:
        layout = layout_of(source)
        packed = step
        for axis in range(layout.ndim - 1, -1, -1):
            if joining.manner == FLATTENED:
                strides[axis] = packed
                packed *= layout.shape[axis]
            else:
                strides[axis] = result.strides[axis + (joining.manner == STACKED
                                                       and axis >= joined)]
        place = array_on(start, result.descr, layout.ndim, layout.shape, strides,
                         cnp.NPY_ARRAY_WRITEABLE, result)
        start += step * extent_of(joining, layout)
        if cnp.PyArray_EquivArrTypes(layout, result):
            copy(place, source, wait=False)
        else:
            cnp.PyArray_CopyInto(place, source if source is layout else clone(source, wait=False))
    return 0


cdef bint are_numbers(cnp.ndarray result, tuple sources) noexcept:
    """Whether hal's own casts can do it. NumPy rounds a long double twice on its way to a half."""
    cdef int code
    for source in sources:
        code = cnp.PyArray_TYPE(<cnp.ndarray>source)
        if not cnp.PyTypeNum_ISNUMBER(code) or (code == cnp.NPY_LONGDOUBLE
                                                and cnp.PyArray_TYPE(result) == NPY_HALF):
            return False
    return cnp.PyArray_ISNUMBER(result)


cdef int fill_result(Joining* joining, cnp.ndarray result, tuple sources) except -1:
    joining.size = cnp.PyArray_NBYTES(result)
    if joining.size == 0:
        return 0
    cdef bint casts = not (joining.has_one_dtype
                           and cnp.PyArray_EquivArrTypes(layout_of(sources[0]), result))
    if (joining.has_views or casts and not are_numbers(result, sources)
            or joining.manner == FLATTENED and not joining.is_contiguous):
        return copy_singly(joining, result, sources)
    return copy_together(joining, result, sources, casts)


cdef int require_fit(const Joining* joining, cnp.ndarray out, tuple sources) except -1:
    cdef int axis
    cdef bint fits = out.ndim == joining.join.ndim
    for axis in range(out.ndim if fits else 0):
        fits &= out.shape[axis] == joining.shape[axis]
    if not fits:
        shape = tuple([joining.shape[axis] for axis in range(joining.join.ndim)])
        raise InvalidArgumentError(f"out has shape {(<object>out).shape}, and the result {shape}")
    for dtype in list_dtypes(sources):
        if dtype is not out.descr and not can_cast(to_dtype(dtype), out.descr,
                                                   cnp.NPY_SAME_KIND_CASTING):
            raise TypeError(f"out has dtype {out.descr}, which cannot take an input's {dtype} "
                            f"under the rule 'same_kind'")
    return 0


cdef bint meets_any(cnp.ndarray out, tuple sources) noexcept:
    cdef Access read, written = access_to(out, True)
    for source in sources:
        read = access_to(layout_of(source), False)
        if conflict(&written, &read):
            return True
    return False


cdef int wait_for_queues(const Joining* joining, tuple sources, object out) except -1:
    cdef int64_t index, count = len(sources)
    if not (may_conflict() and joining.may_wait):
        return 0
    cdef Access* accesses = <Access*>PyMem_Malloc((count + 1) * sizeof(Access))
    if accesses == NULL:
        raise MemoryError()
    try:
        for index in range(count):
            accesses[index] = access_to(layout_of(sources[index]), False)
        if out is not None:
            accesses[count] = access_to(out, True)
        wait_for_conflicts(accesses, count + (out is not None), False)
    finally:
        PyMem_Free(accesses)
    for operand in (*sources, out):
        check_owner(operand)
    return 0


cdef object join_into(Joining* joining, tuple sources, object axis, object out):
    cdef Draft draft
    cdef Operand target
    open_draft(&draft)
    try:
        describe(&draft, &target, out, "out", WRITE, FOR_TRANSFER)
        if target.layout == NULL:
            raise TypeError("out is untyped memory; give it a dtype, as with Buffer.view")
        require_distinct_items(&target, "out")
        layout = <cnp.ndarray>target.layout
        wait_for_queues(joining, sources, layout)
        measure(joining, sources, axis)
        require_fit(joining, layout, sources)
        if isinstance(out, BufferView) or meets_any(layout, sources):
            result = new_array(joining.join.ndim, joining.shape, layout.descr, False)
            fill_result(joining, result, sources)
            copy(out, result, wait=False)
        else:
            if draft.may_write_revocable:
                (<Revocable>owner_of(layout)).begin_write()
            fill_result(joining, layout, sources)
    finally:
        close_draft(&draft)
    return out


cdef object join_arrays(Manner manner, object arrays, object axis, object out, bint shared,
                        object wait):
    cdef Joining joining
    joining.manner, joining.may_wait = manner, to_wait(wait)
    axis = to_integer(axis, "axis")
    sources = to_sources(arrays, &joining)
    if out is not None:
        if shared:
            raise InvalidArgumentError("shared is for a new result, and out is given")
        return join_into(&joining, sources, axis, out)
    wait_for_queues(&joining, sources, None)
    measure(&joining, sources, axis)
    result = new_array(joining.join.ndim, joining.shape, promote(&joining, sources), shared)
    fill_result(&joining, result, sources)
    return result


def stack(arrays, axis=0, out=None, *, bint shared=False, wait=True):
    """Join arrays of one shape along a new axis, as np.stack does.

    Returns `out`, or a new ndarray in C order. See `empty` for `shared`.
    """
    return join_arrays(STACKED, arrays, axis, out, shared, wait)


def concatenate(arrays, axis=0, out=None, *, bint shared=False, wait=True):
    """Join arrays along an axis that they have, or flat if that is None, as np.concatenate does.

    Returns `out`, or a new ndarray in C order. See `empty` for `shared`.
    """
    if axis is None:
        return join_arrays(FLATTENED, arrays, 0, out, shared, wait)
    return join_arrays(CONCATENATED, arrays, axis, out, shared, wait)
