"""CPU executables from IREE's compiler, behind hal's calling convention."""

cimport cython
from libc.stdint cimport (
    UINT16_MAX, UINT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdio cimport snprintf
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign

from hal.native.float_mode cimport float_mode, FLUSH_BITS, swap_float_mode
from hal.native.kernel cimport MESSAGE_SIZE, Call

import ctypes

import numpy as np

from hal.core.errors import InvalidArgumentError
from hal.core.executable import Kernel, pack_constant
from hal.core.flags import MemoryAccess
from hal.core.layout import Binding, Constant

QUERY = "iree_hal_executable_library_query"

cdef enum:
    VERSION = 6
    ALIGNMENT = 64  # of IREE's own buffers, which its kernels may assume
    SCRATCH_PAGE = 4096


# These structs follow version 6 of IREE's executable_library.h.
cdef struct Header:
    uint32_t version
    const char* name
    uint32_t features
    int32_t sanitizer


cdef struct Attributes:
    uint64_t flags
    uint16_t scratch_pages
    uint8_t constant_count
    uint8_t binding_count
    uint32_t workgroup_x
    uint32_t workgroup_y
    uint16_t workgroup_z
    uint16_t parameter_count
    uint64_t reserved[5]


cdef struct Environment:
    const char* constants
    void* import_thunk
    const void* import_functions
    const void* import_contexts
    uint64_t processor[8]


cdef struct DispatchState:
    uint32_t workgroup_x
    uint32_t workgroup_y
    uint16_t workgroup_z
    uint16_t constant_count
    uint32_t count_x
    uint32_t count_y
    uint16_t count_z
    uint8_t most_concurrency
    uint8_t binding_count
    const void* constants
    const void* bindings
    const int64_t* binding_lengths


cdef struct WorkgroupState:
    uint32_t x
    uint32_t y
    uint16_t z
    uint16_t reserved
    uint32_t processor
    void* scratch
    uint32_t scratch_size


ctypedef int (*ExportFunction)(const Environment*, const DispatchState*,
                               const WorkgroupState*) noexcept nogil


cdef struct Library:
    const Header* header
    uint32_t import_count
    const char** import_names
    uint32_t export_count
    const ExportFunction* functions
    const Attributes* attributes
    const void* parameters
    const void* occupancy
    const char** names
    const void* unused[4]  # tags, parameter names and two tables of locations
    uint32_t constant_count


ctypedef const Library* (*Query)(uint32_t, const Environment*) noexcept nogil


# The `state` of a kernel.
cdef struct Export:
    Environment environment
    ExportFunction function
    const Attributes* attributes


@cython.final
@cython.internal
cdef class ExportOwner:
    cdef Export export
    cdef tuple kept  # what `export` points into


def load_kernels(library, layouts, specialization):
    """Return the Kernels of an opened library. A layout under None is that of every export."""
    cdef Environment environment = Environment(NULL, NULL, NULL, NULL, [0] * 8)
    cdef const Library* table = query_library(library, &environment)
    cdef bytes constants = pack_specialization(specialization, table.constant_count)
    cdef bytes no_imports = bytes(sizeof(void*) * table.import_count)
    cdef const Attributes* attributes
    cdef ExportOwner owner
    cdef uint32_t index
    environment.constants = constants
    environment.import_functions = environment.import_contexts = <const char*>no_imports
    kernels = []
    for index in range(table.export_count):
        attributes = table.attributes + index
        name = str(index)
        if table.names != NULL and table.names[index] != NULL:
            name = table.names[index].decode(errors="replace")
        owner = ExportOwner.__new__(ExportOwner)
        owner.export = Export(environment, table.functions[index], attributes)
        owner.kept = (library, constants, no_imports)
        workgroup = (attributes.workgroup_x or 1, attributes.workgroup_y or 1,
                     attributes.workgroup_z or 1)
        kernels.append(Kernel(
            name, fit_layout(name, layouts.get(name, layouts.get(None)), attributes),
            function=<uintptr_t>call_export, native=<uintptr_t>&owner.export, owner=owner,
            workgroup_size=None if workgroup == (1, 1, 1) else workgroup))
    return kernels


cdef const Library* query_library(library, const Environment* environment) except NULL:
    cdef Query query = <Query><uintptr_t>ctypes.cast(library[QUERY], ctypes.c_void_p).value
    cdef const Library* table = query(VERSION, environment)
    cdef uint32_t index
    if table == NULL or table.header.version != VERSION:
        # Generated code answers only to its own version, so ask for each.
        found = [index for index in range(64) if query(index, environment) != NULL]
        raise InvalidArgumentError(
            f"the IREE executable has version {found[0] if found else 'unknown'} of the calling "
            f"convention, and hal supports version {VERSION}")
    if table.header.sanitizer:
        raise InvalidArgumentError("the IREE executable was built with a sanitizer")
    for index in range(table.import_count):
        if table.import_names[index][0] != b"?":
            raise InvalidArgumentError(
                f"the IREE executable imports {table.import_names[index].decode()!r}, "
                "which hal cannot supply")
    if table.export_count and table.attributes == NULL:
        raise InvalidArgumentError("the IREE executable does not say what its exports take")
    return table


cdef bytes pack_specialization(specialization, count):
    if set(specialization) != set(range(count)):
        raise InvalidArgumentError(
            f"the IREE executable has {count} constants, so specialization needs the keys "
            f"{list(range(count))}, not {list(specialization)}")
    words = []
    for ordinal in range(count):
        value = specialization[ordinal]
        kind = "f4" if isinstance(value, (float, np.floating)) else "i4" if value < 0 else "u4"
        words.append(pack_constant(np.dtype(kind), value, f"specialization constant {ordinal}"))
    return b"".join(words)


cdef list fit_layout(str name, layout, const Attributes* attributes):
    """The library knows only counts. Its constants are 32-bit words, with no padding between."""
    if layout is None:
        layout = ([Binding(MemoryAccess.READ | MemoryAccess.WRITE)] * attributes.binding_count
                  + [Constant(np.dtype(np.uint32))] * attributes.constant_count)
    fitted, bindings, words = [], 0, 0
    for parameter in layout:
        if isinstance(parameter, Binding):
            fitted.append(parameter._replace(alignment=max(parameter.alignment, ALIGNMENT)))
            bindings += 1
        else:
            fitted.append(parameter._replace(offset=4 * words))
            words += (parameter.dtype.itemsize + 3) // 4
    if (bindings, words) != (attributes.binding_count, attributes.constant_count):
        raise InvalidArgumentError(
            f"{name!r} takes {attributes.binding_count} bindings and {attributes.constant_count} "
            f"32-bit words of constants; its layout has {bindings} and {words}")
    return fitted


cdef int call_export(const Call* call) noexcept nogil:
    """An item is one workgroup, unless the dispatch has a workgroup size."""
    cdef const Export* export = <Export*>call.state
    cdef int64_t size[3]
    cdef int64_t count[3]
    cdef int axis
    for axis in range(3):
        size[axis] = call.grid.workgroup[axis] or 1
        count[axis] = (call.grid.offset[axis] + call.grid.size[axis] - 1) // size[axis] + 1
        if call.grid.offset[axis] % size[axis]:
            return explain(call, "the offset of an IREE kernel must be whole workgroups")
    if count[0] > UINT32_MAX or count[1] > UINT32_MAX or max(count[2], size[2]) > UINT16_MAX:
        return explain(call, "IREE allows 2**32 - 1 workgroups along x and y, and 65535 along z")
    cdef DispatchState state = DispatchState(
        size[0], size[1], size[2], export.attributes.constant_count, count[0], count[1], count[2],
        1, export.attributes.binding_count, call.constants, call.bindings, call.sizes)
    cdef WorkgroupState workgroup = WorkgroupState(
        0, 0, 0, 0, 0, NULL, export.attributes.scratch_pages * SCRATCH_PAGE)
    if workgroup.scratch_size and posix_memalign(&workgroup.scratch, ALIGNMENT,
                                                 workgroup.scratch_size):
        return explain(call, "no memory for the workgroup's scratch space")
    cdef uint64_t own_mode = swap_float_mode(float_mode() | FLUSH_BITS)  # as IREE's runtime does
    cdef int status = run_box(call, size, &state, &workgroup)
    swap_float_mode(own_mode)
    free(workgroup.scratch)
    return status


cdef int run_box(const Call* call, const int64_t* size, const DispatchState* state,
                 WorkgroupState* workgroup) noexcept nogil:
    cdef const Export* export = <Export*>call.state
    cdef int64_t first[3]
    cdef int64_t end[3]
    cdef int64_t x, y, z
    cdef int axis, status
    for axis in range(3):
        first[axis] = call.begin[axis] // size[axis]
        end[axis] = (call.end[axis] - 1) // size[axis] + 1
    for z in range(first[2], end[2]):  # x fastest, as the compiler expects
        for y in range(first[1], end[1]):
            for x in range(first[0], end[0]):
                workgroup.x, workgroup.y, workgroup.z = x, y, z
                status = export.function(&export.environment, state, workgroup)
                if status:
                    return status
    return 0


cdef int explain(const Call* call, const char* why) noexcept nogil:
    snprintf(call.message, MESSAGE_SIZE, "%s", why)
    return 1
