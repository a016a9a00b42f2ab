"""Checks a call to `dispatch` and turns it into a command."""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.string cimport memcmp, memset

from hal.core.backend cimport Backend
from hal.core.bits cimport FOR_CONSTANT, FOR_DISPATCH, READ, WRITE
from hal.core.captured cimport capture_value
from hal.core.checks cimport PyLong_AsLongLongAndOverflow
from hal.core.command cimport DISPATCH, MOST_REGIONS, ON_DEVICE, Operation, Region, regions_of
from hal.core.draft cimport Draft, keep, reserve_operation
from hal.core.executable cimport (
    MOST_BINDINGS, MOST_CONSTANTS, Kernel, Parameter, store_constant, to_axes, to_workgroup,
)
from hal.core.foreign cimport is_array
from hal.core.memory cimport BufferView, new_layout
from hal.core.operand cimport (
    Operand, cover, descr_of, describe, extents_of, ndim_of as layout_ndim, require_distinct_items,
    share_bytes, steps_of,
)
from hal.native.kernel cimport Grid
from hal.native.sync cimport store_relaxed

import numpy as np

from hal.core.errors import InvalidArgumentError, OutOfRangeError

cnp.import_array()

cdef enum:
    MOST_ARGUMENTS = MOST_BINDINGS + MOST_CONSTANTS
    FOR_READING = FOR_CONSTANT | FOR_DISPATCH
    CONSTANTS_ALIGNMENT = 16
    PYTHON_NUMBER = 255  # as the form of an argument; an array's is 2 * ndim + contiguous


# What a variant is chosen and a command is sized by.
cdef struct Form:
    cnp.PyArray_Descr* dtype  # only compared
    int ndim


# The arguments of one call, described.
cdef struct Given:
    Operand operands[MOST_ARGUMENTS]  # by argument; a captured constant's has no layout
    Form forms[MOST_ARGUMENTS]  # of the typed bindings, when they were described
    Operand table  # an indirect grid
    Grid grid
    int grid_ndim  # 0 if indirect
    int scalar_count
    int geometry_count

cdef cnp.dtype BYTE = np.dtype(np.uint8), UINT32 = np.dtype(np.uint32)
cdef cnp.dtype INT64 = np.dtype(np.int64), UINT64 = np.dtype(np.uint64)
cdef cnp.dtype FLOAT64 = np.dtype(np.float64)


cdef int draft_dispatch(Draft* draft, object kernel, object grid, tuple arguments, object offset,
                        object workgroup_size) except -1:
    cdef Given given
    if not isinstance(kernel, Kernel) or (<Kernel>kernel).parameters == NULL:
        raise TypeError(
            "kernel must be an entry point of an executable or a @hal.kernel function, not "
            + type(kernel).__name__ + (": use apply" if hasattr(kernel, "nin") else ""))
    cdef Kernel chosen = <Kernel>kernel
    if len(arguments) != chosen.parameter_count:
        raise TypeError(
            f"{chosen!r} takes {chosen.parameter_count} arguments, not {len(arguments)}")
    describe_grid(draft, &given, chosen, grid, offset, workgroup_size)
    describe_arguments(draft, &given, chosen, arguments)
    choose_device(draft, chosen)
    if chosen.variants is not None:
        chosen = choose_variant(&given, chosen, arguments)
    keep(draft, chosen)
    return write_command(draft, &given, chosen, arguments)


cdef int describe_grid(Draft* draft, Given* given, Kernel kernel, object grid, object offset,
                       object workgroup_size) except -1:
    cdef int offset_ndim = 0, workgroup_ndim = 0
    memset(&given.grid, 0, sizeof(Grid))
    if (isinstance(grid, (int, tuple, list, float, str)) or grid is None
            or cnp.PyArray_CheckScalar(grid)):
        if cnp.PyArray_Check(grid):
            capture_value(draft, grid, "grid", False)
        given.grid_ndim = to_axes(given.grid.size, grid, "grid", 1)
    else:
        given.grid_ndim = 0
        describe(draft, &given.table, grid, "grid", READ, FOR_READING)
        if (given.table.size != 12 or not given.table.contiguous or given.table.layout != NULL
                and (<cnp.ndarray>given.table.layout).descr != UINT32):
            raise InvalidArgumentError(
                "a grid in memory must be three contiguous uint32, not "
                f"{given.table.size} bytes of {dtype_of(&given.table, NULL)}; "
                "pass sizes that are known now as a tuple")
    if offset is not None:
        offset_ndim = to_axes(given.grid.offset, offset, "offset", 0)
    if workgroup_size is not None:
        workgroup_ndim = to_workgroup(given.grid.workgroup, workgroup_size)
    else:
        given.grid.workgroup = kernel.workgroup
    if given.grid_ndim and offset_ndim not in (0, given.grid_ndim):
        raise InvalidArgumentError(f"offset {offset} and grid {grid} differ in dimensions")
    if given.grid_ndim and kernel.workgroup[0] == 0 and workgroup_ndim > given.grid_ndim:
        raise InvalidArgumentError(
            f"workgroup_size {workgroup_size} has more dimensions than grid {grid}")
    return 0


cdef inline cnp.dtype dtype_of(const Operand* operand, PyObject* declared):
    if operand.layout != NULL:
        return (<cnp.ndarray>operand.layout).descr
    return BYTE if declared == NULL else <cnp.dtype>declared


cdef inline int ndim_of(const Operand* operand) noexcept:
    return 1 if operand.layout == NULL else layout_ndim(operand)


cdef int describe_arguments(Draft* draft, Given* given, Kernel kernel, tuple arguments) except -1:
    cdef const Parameter* parameter
    cdef Operand* operand
    cdef int index
    given.scalar_count = 0
    given.geometry_count = 0
    for index in range(kernel.parameter_count):
        parameter = kernel.parameters + index
        operand = given.operands + index
        value = arguments[index]
        if parameter.access:
            describe(draft, operand, value, parameter.name, parameter.access,
                     FOR_DISPATCH if parameter.access & WRITE else FOR_READING)
            if parameter.access & WRITE and not operand.contiguous:
                require_distinct_items(operand, parameter.name)
            given.geometry_count += 2 + 2 * ndim_of(operand)
            if operand.layout != NULL:
                given.forms[index] = Form(descr_of(operand), ndim_of(operand))
        elif type(value) is BufferView:
            describe(draft, operand, value, parameter.name, READ, FOR_READING)
            if ndim_of(operand):
                raise TypeError(f"{parameter.name.decode()} of {kernel!r} is a scalar, "
                                f"not a view of shape {value.shape}")
            given.scalar_count += 1
        else:
            if not is_python_number(value) and is_array(value):
                capture_value(draft, value, parameter.name, False)
            operand.layout = NULL
            continue
        if parameter.check != NULL and operand.layout != NULL:
            (<object>parameter.check)(dtype_of(operand, NULL), (<object>operand.layout).shape)
        elif parameter.dtype != NULL:
            require_dtype(kernel, parameter, operand)
    return 0


cdef inline int require_dtype(Kernel kernel, const Parameter* parameter,
                              const Operand* operand) except -1:
    cdef cnp.dtype wanted = <cnp.dtype>parameter.dtype, found = dtype_of(operand, parameter.dtype)
    if found is not wanted and found != wanted:
        raise TypeError(f"{parameter.name.decode()} of {kernel!r} has dtype {found}, not {wanted}")
    if operand.layout == NULL and operand.size % wanted.itemsize:
        raise InvalidArgumentError(
            f"{parameter.name.decode()} of {kernel!r} has {operand.size} bytes, "
            f"which is not a whole number of {wanted}")
    return 0


cdef int choose_device(Draft* draft, Kernel kernel) except -1:
    """A host kernel runs on any host device; any other only on its own."""
    cdef bint on_host = kernel.device is None or kernel.device.is_host
    if (draft.device != NULL and not (<Backend>draft.device).is_host
            and draft.device != <PyObject*>kernel.device):
        raise InvalidArgumentError(
            f"{kernel!r} runs only on {'the host' if on_host else repr(kernel.device)}, "
            f"and has an operand on {<object>draft.device!r}")
    if not on_host:
        draft.device, draft.off_host = <PyObject*>kernel.device, True
    return 0


cdef cnp.dtype type_of(const Operand* operand, const Parameter* parameter, object value):
    """The dtype that a generic kernel is compiled for."""
    cdef int overflow
    if parameter.dtype != NULL:
        return <cnp.dtype>parameter.dtype
    if parameter.access or operand.layout != NULL:
        return dtype_of(operand, NULL)
    if type(value) is int:
        PyLong_AsLongLongAndOverflow(value, &overflow)
        return UINT64 if overflow > 0 else INT64
    if type(value) is float:
        return FLOAT64
    if isinstance(value, np.number):
        return value.dtype
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "biufc":
        raise TypeError(f"{parameter.name.decode()} must be a number, not {type(value).__name__}; "
                        "annotate an array as hal.In, hal.Out or hal.InOut")
    return array.dtype.newbyteorder("=")


cdef inline bint is_python_number(object value) noexcept:
    return (type(value) is float or type(value) is int or type(value) is bool
            or type(value) is complex)


cdef inline object variant_key(cnp.dtype dtype):
    """Dtypes that are equal may still differ in their unit of time or their alignment."""
    if cnp.PyTypeNum_ISNUMBER(dtype.type_num):
        return dtype
    return dtype, (<object>dtype).str, dtype.alignment


cdef inline bint is_current(Kernel variant) except -1:
    return variant.watch is None or variant.watch.is_current()


cdef Kernel choose_variant(const Given* given, Kernel kernel, tuple arguments):
    cdef unsigned char[MOST_ARGUMENTS + 1] forms
    cdef const Operand* operand
    cdef const Parameter* parameter
    cdef int index, count = kernel.parameter_count
    cdef Kernel variant = <Kernel>kernel.last_variant[0]
    cdef bint same = variant is not None
    forms[count] = given.grid_ndim
    for index in range(count):
        operand = given.operands + index
        parameter = kernel.parameters + index
        forms[index] = 2 * ndim_of(operand) + operand.contiguous if parameter.access else 1
        if parameter.dtype == NULL:
            value = arguments[index]
            if is_python_number(value):
                forms[index] = PYTHON_NUMBER
            same = same and (type_of(operand, parameter, value)
                             is <object>variant.parameters[index].dtype)
    if same and memcmp(<char*>variant.forms, forms, count + 1) == 0 and is_current(variant):
        return variant
    cdef bytes packed = forms[:count + 1]
    dtypes = [type_of(given.operands + index, kernel.parameters + index, arguments[index])
              for index in range(count)]
    key = (packed, *[variant_key(dtype) for dtype in dtypes])
    variant = kernel.variants.get(key)
    if variant is None or not is_current(variant):
        variant = kernel.specialize(given.grid_ndim, tuple([
            (dtypes[index], None if forms[index] == PYTHON_NUMBER else forms[index] // 2,
             forms[index] % 2 == 1) for index in range(count)]))
        variant.forms = packed
        kernel.variants[key] = variant
    kernel.last_variant[0] = variant
    return variant


cdef int write_command(Draft* draft, const Given* given, Kernel kernel, tuple arguments) except -1:
    cdef bint indirect = given.grid_ndim == 0
    cdef int bindings = kernel.binding_count
    cdef int region_count = bindings + given.scalar_count + indirect
    if region_count > MOST_REGIONS:
        raise OutOfRangeError(f"a dispatch of {kernel!r} has {region_count} bindings and scalars "
                              f"in memory; the limit is {MOST_REGIONS}")
    cdef int geometry_at = sizeof(Dispatch) + (8 + sizeof(Need)) * bindings + 8 * given.scalar_count
    cdef int geometry_end = geometry_at + 8 * given.geometry_count
    cdef Operation* operation = reserve_operation(
        draft, DISPATCH, kernel.label, region_count, 0,
        geometry_end + CONSTANTS_ALIGNMENT + kernel.constants_size)
    cdef Dispatch* dispatch = dispatch_of(operation)
    dispatch.entry = &kernel.entry
    dispatch.kernel = <PyObject*>kernel
    dispatch.grid = given.grid
    store_relaxed(&dispatch.credit, 0)
    dispatch.binding_count = bindings
    dispatch.scalar_count = given.scalar_count
    dispatch.constants_size = kernel.constants_size
    dispatch.geometry_at = geometry_at
    dispatch.geometry_count = given.geometry_count
    dispatch.constants_at = geometry_end + (-(<uint64_t>dispatch + geometry_end)
                                            & (CONSTANTS_ALIGNMENT - 1))
    dispatch.indirect = indirect
    dispatch.plain = not (indirect or given.scalar_count or draft.has_slots)
    if not count_items(&given.grid, &dispatch.items):
        raise OutOfRangeError(
            f"a grid of {tuple(dispatch.grid.size)} at {tuple(dispatch.grid.offset)} "
            "passes 2**62 items")
    if indirect:
        cover(regions_of(operation) + region_count - 1, &given.table, READ)
    write_constants(operation, given, kernel, arguments)
    draft.command.length = write_bindings(operation, given, kernel)
    return check_overlap(operation, kernel)


cdef int write_constants(Operation* operation, const Given* given, Kernel kernel,
                         tuple arguments) except -1:
    cdef Dispatch* dispatch = dispatch_of(operation)
    cdef const Parameter* parameter
    cdef int index, late = 0
    memset(constants_of(dispatch), 0, dispatch.constants_size)
    for index in range(kernel.parameter_count):
        parameter = kernel.parameters + index
        if parameter.access:
            continue
        if given.operands[index].layout == NULL:
            store_constant(constants_of(dispatch) + parameter.offset, <object>parameter.dtype,
                           arguments[index], parameter.name)
        else:
            cover(regions_of(operation) + dispatch.binding_count + late, given.operands + index,
                  READ)
            scalar_offsets_of(dispatch)[late] = parameter.offset
            late += 1
    return 0


cdef inline bint has_form(const Operand* operand, const Form* form) noexcept:
    """Compiling, or converting an argument, runs Python code, and lets other threads run."""
    return (descr_of(operand) == form.dtype and ndim_of(operand) == form.ndim
            and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>operand.layout) == operand.contiguous)


cdef int64_t write_bindings(Operation* operation, const Given* given, Kernel kernel) except -1:
    """Return the bytes in all bindings: the best guess at the cost that can be had beforehand."""
    cdef Dispatch* dispatch = dispatch_of(operation)
    cdef int64_t* geometry = geometry_of(dispatch)
    cdef const Parameter* parameter
    cdef const Operand* operand
    cdef Region* region
    cdef Need* need
    cdef int index, axis, ndim, binding = 0, at = dispatch.binding_count
    cdef int64_t cost = 0, strides
    for index in range(kernel.parameter_count):
        parameter = kernel.parameters + index
        if not parameter.access:
            continue
        operand = given.operands + index
        if operand.layout != NULL and not has_form(operand, given.forms + index):
            raise InvalidArgumentError(f"{parameter.name.decode()} of {kernel!r} was given another "
                                       "shape or dtype during the call")
        region = regions_of(operation) + binding
        cover(region, operand, parameter.access)
        ndim = ndim_of(operand)
        geometry[binding] = at
        geometry[at] = ndim
        if operand.layout == NULL:
            region.itemsize = dtype_of(operand, parameter.dtype).itemsize
            geometry[at + 1] = operand.size // region.itemsize
            geometry[at + 2] = region.itemsize
        else:
            for axis in range(ndim):
                geometry[at + 1 + axis] = extents_of(operand)[axis]
                geometry[at + 1 + ndim + axis] = steps_of(operand)[axis]
        need = needs_of(dispatch) + binding
        need.alignment = parameter.alignment
        need.gather = False
        if not operand.contiguous:
            strides = 0
            for axis in range(ndim):
                strides |= geometry[at + 1 + ndim + axis]
            need.gather = not parameter.strided or strides & (need.alignment - 1) != 0
        if need.gather or operand.address & (need.alignment - 1):
            dispatch.plain = False
        sizes_of(dispatch)[binding] = operand.size
        cost += min(operand.size, INT64_MAX >> 24)
        at += 1 + 2 * ndim
        binding += 1
    return cost


cdef int check_overlap(Operation* operation, Kernel kernel) except -1:
    cdef Dispatch* dispatch = dispatch_of(operation)
    cdef const Region* regions = regions_of(operation)
    cdef int first, second
    for second in range(dispatch.binding_count):
        for first in range(second):
            if ((regions[first].access | regions[second].access) & WRITE
                    and ranges_meet(regions + first, regions[first].address,
                                    regions + second, regions[second].address)):
                if not regions[first].access & regions[second].access & WRITE:
                    dispatch.plain = False
                elif share_bytes(outline(operation, first), outline(operation, second)):
                    refuse_overlap(kernel, first, second)
    return 0


cdef cnp.ndarray outline(const Operation* operation, int binding):
    cdef const Region* region = regions_of(operation) + binding
    cdef const int64_t* geometry = geometry_of(dispatch_of(operation))
    cdef const cnp.npy_intp* ndim = <cnp.npy_intp*>geometry + geometry[binding]
    return new_layout(region.address & ~ON_DEVICE, np.dtype(f"V{region.itemsize}"), ndim[0],
                      ndim + 1, ndim + 1 + ndim[0])


cdef int refuse_overlap(Kernel kernel, int first, int second) except -1:
    cdef int index
    names = [kernel.parameters[index].name.decode() for index in range(kernel.parameter_count)
             if kernel.parameters[index].access]
    raise InvalidArgumentError(
        f"the outputs {names[first]} and {names[second]} of {kernel!r} overlap")
