"""Collects what goes wrong in a run, and turns it into exceptions."""
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdio cimport snprintf
from libc.stdlib cimport free, malloc
from libc.string cimport memset, strlen

from hal.core.command cimport name_of
from hal.native.sync cimport store_relaxed
from hal.runtime.interpreter cimport adopt_raised
from hal.runtime.lock cimport lock, unlock

from hal.core.errors import (
    ExecutionError, FailedPreconditionError, HalError, OutOfRangeError, ResourceExhaustedError,
)

FAULT_ERRORS = {
    BAD_INDEX: OutOfRangeError,
    OUT_OF_MEMORY: ResourceExhaustedError,
    BAD_NUMBER: FloatingPointError,
    NEVER_SIGNALLED: FailedPreconditionError,
    CANCELLED: FailedPreconditionError,
    MEMORY_MOVED: FailedPreconditionError,
    FAILED: ExecutionError,
}


cdef void open_run(Run* run, const Pass* passes, int64_t pass_count, int64_t total) noexcept nogil:
    memset(&run.context, 0, sizeof(run.context))
    run.label = NULL
    run.passes = passes
    run.pass_count = pass_count
    run.total = total
    store_relaxed(&run.failed_at, INT64_MAX)
    store_relaxed(&run.lock.state, 0)
    run.fault.kind = NO_FAULT
    run.fault.command = NULL
    run.fault.raised = NULL
    run.remarks = NULL


cdef int fail_command(Run* run, const Pass* current, const Command* command, FaultKind kind,
                      const char* message) noexcept nogil:
    cdef int64_t index = command - current.commands
    lock(&run.lock)
    if index < load_relaxed(&run.failed_at):
        store_relaxed(&run.failed_at, index)
        run.fault.kind = kind
        run.fault.number = index if current.numbers == NULL else current.numbers[index]
        run.fault.command = command
        snprintf(run.fault.message, MESSAGE_SIZE, "%s", message)
    unlock(&run.lock)
    return 1


cdef Remark* add_remark(Run* run, PyObject* reporter) noexcept nogil:
    cdef Remark* added = <Remark*>malloc(sizeof(Remark))
    if added != NULL:
        added.next, added.reporter, added.flags = run.remarks, reporter, 0
        added.raised = NULL
        run.remarks = added
    return added


cdef int fail_with_raised(Run* run, const Pass* current, const Command* command,
                          PyObject* raised) noexcept nogil:
    cdef Remark* surplus
    fail_command(run, current, command, RAISED, "")
    lock(&run.lock)
    if run.fault.command == command and run.fault.kind == RAISED:
        run.fault.raised, raised = raised, run.fault.raised
    if raised != NULL:  # only Python can drop the exception that lost
        surplus = add_remark(run, NULL)
        if surplus != NULL:
            surplus.raised = raised
    unlock(&run.lock)
    return 1


cdef str to_text(const char* text):
    return PyUnicode_DecodeUTF8(<char*>text, strlen(text), "replace")


cdef object take_fault(Run* run):
    raised = adopt_raised(&run.fault.raised)
    if run.fault.kind == NO_FAULT or run.fault.kind == RAISED:
        return raised
    return FAULT_ERRORS[run.fault.kind](to_text(run.fault.message))


cdef str describe_fault(Run* run):
    if run.fault.command == NULL:
        return "the run"
    where = "" if run.label == NULL else f" of {to_text(run.label)!r}"
    return f"command {run.fault.number} ({to_text(name_of(run.fault.command))}){where}"


cdef list take_remarks(Run* run):
    cdef Remark* taken
    cdef list remarks = []
    while run.remarks != NULL:
        taken = run.remarks
        run.remarks = taken.next
        adopt_raised(&taken.raised)
        if taken.reporter != NULL:
            remarks.append((<object>taken.reporter, taken.flags))
        free(taken)
    return remarks[::-1]


cdef int deliver_remarks(Run* run) except -1:
    if run.remarks != NULL:
        for reporter, flags in take_remarks(run):
            reporter(flags)
    return 0


cdef object execution_error(str what, object cause):
    kind = "" if isinstance(cause, HalError) else f"{type(cause).__name__}: "
    try:
        error = ExecutionError(f"{what} failed: {kind}{cause}")
    except Exception:  # its __str__ is broken, and it must be reported all the same
        error = ExecutionError(f"{what} failed: {type(cause).__name__}")
    error.__cause__ = cause
    return error
