# A command on its way from a call to being run, recorded or queued. It lives on the C stack:
#
#     open_immediate_draft(&draft, may_wait)
#     try:
#         draft_copy(&draft, ...)
#         run_now(&draft)
#     finally:
#         close_draft(&draft)
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t

from hal.core.command cimport Command, Operation


cdef enum:
    INLINE_KEPT = 8

cdef struct Draft:
    Command command
    PyObject* device  # the Backend of a Buffer operand, a GPU's before a host's; borrowed, or NULL
    bint off_host  # `device` is not the host
    bint has_slots
    bint runs_now
    bint may_wait  # for queued work that conflicts with what the call itself reads or writes
    bint has_waited  # so other threads may have replaced the memory of a Revocable
    bint may_write_revocable  # a destination may belong to a Revocable
    int kept_count
    PyObject* kept[INLINE_KEPT]  # owned: what must outlive the command
    PyObject* more_kept  # owned list, or NULL
    void* heap  # owned: a detail too large for `scratch`
    long double scratch[64]

cdef int keep_more(Draft* draft, object owner) except -1
cdef void free_overflow(Draft* draft) noexcept
cdef list kept_by(Draft* draft)
cdef void* reserve_on_heap(Draft* draft, int64_t size) except NULL
# Makes the draft a copy of a command, and returns the detail.
cdef Operation* copy_command(Draft* draft, const Command* command) except? NULL
# Starts a command of kind STRIDED or later: the header is set, the rest is for the caller to fill.
cdef Operation* reserve_operation(Draft* draft, int kind, const char* name, int region_count,
                                  int ndim, int64_t parameter_size) except NULL


cdef inline void open_draft(Draft* draft) noexcept:
    draft.command.detail = NULL
    draft.command.detail_size = 0
    draft.device = NULL
    draft.off_host = False
    draft.has_slots = draft.runs_now = draft.has_waited = draft.may_write_revocable = False
    draft.may_wait = True
    draft.kept_count = 0
    draft.more_kept = NULL
    draft.heap = NULL


cdef inline void open_immediate_draft(Draft* draft, bint may_wait) noexcept:
    open_draft(draft)
    draft.runs_now, draft.may_wait = True, may_wait


cdef inline void close_draft(Draft* draft) noexcept:
    cdef int index
    for index in range(draft.kept_count):
        Py_XDECREF(draft.kept[index])
    if draft.more_kept != NULL or draft.heap != NULL:
        free_overflow(draft)


cdef inline int keep(Draft* draft, object owner) except -1:
    if draft.kept_count == INLINE_KEPT:
        return keep_more(draft, owner)
    Py_INCREF(owner)
    draft.kept[draft.kept_count] = <PyObject*>owner
    draft.kept_count += 1
    return 0


cdef inline void* reserve_detail(Draft* draft, int64_t size) except NULL:
    """Give the command its one detail. Capture large data in an object that the draft keeps."""
    if size > <int64_t>sizeof(draft.scratch):
        return reserve_on_heap(draft, size)
    draft.command.detail = draft.scratch
    draft.command.detail_size = size
    return draft.scratch
