"""The exceptions behind failed nodes, and the log of those that nobody collects."""
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from hal.core.blame cimport collect
from hal.core.graph cimport Signal
from hal.core.run cimport BAD_SIGNAL, describe_fault, execution_error, take_fault
from hal.native.sync cimport load_seq, store_seq, swap_seq

from importlib import import_module
from threading import RLock
from types import TracebackType

from hal.core.errors import InvalidArgumentError
from hal.core.run import FAULT_ERRORS


cdef extern from "frameobject.h":
    ctypedef struct PyCodeObject
    ctypedef struct PyThreadState
    PyThreadState* PyThreadState_Get()
    object PyCode_NewEmpty "(PyObject*)PyCode_NewEmpty"(const char*, const char*, int)
    object PyFrame_New "(PyObject*)PyFrame_New"(PyThreadState*, PyCodeObject*, object, PyObject*)

# By the address of the failure's node. The lock makes taking a fault one step.
cdef dict reports = {}
filing = RLock()


@cython.final
cdef class Report:
    """What failed, and why."""

    cdef bint is_collected(self) noexcept:
        return self.was_collected if self.node == NULL else load_seq(&self.node.collected_in) != 0

    cdef object take_error(self):
        error = execution_error(self.what, self.cause)
        if self.node != NULL:
            collect(self.node)
        self.was_collected = True
        return error


cdef object without_variables(object traceback):
    """Return a traceback that prints the same, and holds none of its frames' variables."""
    cdef list places = []
    while traceback is not None:
        places.append((traceback.tb_frame.f_code, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    for code, line in reversed(places):
        filename = code.co_filename.encode(errors="replace")
        function = code.co_name.encode(errors="replace")
        empty = PyCode_NewEmpty(filename, function, line)
        frame = PyFrame_New(PyThreadState_Get(), <PyCodeObject*>empty, {}, NULL)
        traceback = TracebackType(traceback, frame, -1, line)
    return traceback


cdef int detach_frames(object error) except -1:
    """The collector cannot see through nodes, so a frame that holds an event would never go."""
    cdef list pending = [error]
    cdef set seen = set()
    while pending:
        error = pending.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            BaseException.with_traceback(error, without_variables(error.__traceback__))
            pending += [error.__cause__, error.__context__]
            if isinstance(error, BaseExceptionGroup):
                pending += error.exceptions
    return 0


cdef Report add_report(Node* failure, str what, object cause):
    cdef Report report = Report.__new__(Report)
    report.what, report.cause, report.node = what, cause, failure
    report = reports.setdefault(<uint64_t>failure, report)
    store_seq(&failure.has_report, 1)
    return report


cdef int file_report(Node* root, str what, object cause) except -1:
    detach_frames(cause)
    add_report(root, what, cause)
    return 0


cdef object error_outside_run(Node* root):
    cdef Signal* signal = root.signals
    if root.fault_kind != BAD_SIGNAL:
        return FAULT_ERRORS[root.fault_kind](root.why.decode())
    while not signal.overtaken_by:
        signal += 1
    return signal_error(signal.point.position, signal.overtaken_by)


cdef object signal_error(int64_t value, int64_t current):
    return InvalidArgumentError(
        f"a signal of {value} does not rise above the semaphore's {current}")


cdef int report_fault(Node* root) except -1:
    if not load_seq(&root.has_report):
        with filing:
            if not load_seq(&root.has_report):
                if root.why == NULL:
                    file_report(root, describe_fault(root.run), take_fault(root.run))
                else:
                    file_report(root, "queued work", error_outside_run(root))
    return 0


cdef Report report_of(Node* failure):
    report_fault(failure.root)
    cdef Report report = reports[<uint64_t>failure.root]
    return report if failure == failure.root else add_report(failure, report.what, report.cause)


cdef object error_for(Node* root):
    cdef Report report = report_of(root)
    return execution_error(report.what, report.cause)


cdef object collect_error(Node* failure):
    error = error_for(failure.root)
    collect(failure)
    return error


cdef int log_error(str message, object error) except -1:
    import_module("logging").getLogger("hal").error("%s: %s", message, error, exc_info=error)
    return 0


cdef object take_untold(Node* root):
    if load_seq(&root.needs_telling) and not swap_seq(&root.was_told, 1):
        return error_for(root)
    return None


cdef int tell(object error) except -1:
    return 0 if error is None else log_error("nobody waited for work that failed", error)


cdef int tell_if_untold(Node* root) except -1:
    return tell(take_untold(root))


cdef int drop_report(Node* root) except -1:
    cdef Report report
    with filing:
        error = take_untold(root)
        report = reports.pop(<uint64_t>root)
        report.was_collected, report.node = report.is_collected(), NULL
        store_seq(&root.has_report, 0)
    return tell(error)


cdef list take_all_untold():
    with filing:  # keeps each node from being buried
        return [take_untold(<Node*><uint64_t>address) for address in list(reports)
                if address in reports]


cdef int tell_all_untold() except -1:
    for error in take_all_untold():
        tell(error)
    return 0


cdef int leave_telling_to_parent() except -1:
    global filing
    filing = RLock()
    take_all_untold()
    return 0


cdef object to_exception(object error):
    if isinstance(error, type) and issubclass(error, BaseException):
        return error()
    if not isinstance(error, BaseException):
        raise TypeError(f"a failure must be an exception, not {type(error).__name__}")
    return error
