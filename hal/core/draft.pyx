"""The parts of a Draft that spill off the stack."""
from libc.stdint cimport INT32_MAX
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from hal.core.checks cimport refuse_range
from hal.core.command cimport Region

from hal.core.errors import ResourceExhaustedError


cdef int keep_more(Draft* draft, object owner) except -1:
    if draft.more_kept == NULL:
        more = []
        Py_INCREF(more)
        draft.more_kept = <PyObject*>more
    (<list>draft.more_kept).append(owner)
    return 0


cdef void free_overflow(Draft* draft) noexcept:
    Py_XDECREF(draft.more_kept)
    free(draft.heap)


cdef list kept_by(Draft* draft):
    cdef int index
    cdef list kept = [<object>draft.kept[index] for index in range(draft.kept_count)]
    if draft.more_kept != NULL:
        kept += <list>draft.more_kept
    return kept


cdef void* reserve_on_heap(Draft* draft, int64_t size) except NULL:
    if size > INT32_MAX:
        refuse_range("the size of a pattern or item", size, INT32_MAX)
    free(draft.heap)
    draft.heap = draft.command.detail = malloc(size)
    if draft.heap == NULL:
        raise ResourceExhaustedError(f"no memory for a command of {size} bytes")
    draft.command.detail_size = size
    return draft.heap


cdef Operation* reserve_operation(Draft* draft, int kind, const char* name, int region_count,
                                  int ndim, int64_t parameter_size) except NULL:
    cdef Operation* operation = <Operation*>reserve_detail(
        draft, sizeof(Operation) + region_count * sizeof(Region)
        + (1 + region_count) * ndim * sizeof(int64_t) + parameter_size)
    operation[0] = Operation(region_count, ndim, name)
    draft.command.kind = kind
    return operation


cdef Operation* copy_command(Draft* draft, const Command* command) except? NULL:
    draft.command = command[0]
    if command.detail != NULL:
        memcpy(reserve_detail(draft, command.detail_size), command.detail, command.detail_size)
    return <Operation*>draft.command.detail
