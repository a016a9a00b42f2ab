"""Python functions that run in queue order, on a service thread."""
cimport cython
from cpython.contextvars cimport PyContext_CopyCurrent

from hal.core.graph cimport Node, release_node
from hal.core.payload cimport to_c_text
from hal.core.reports cimport file_report
from hal.core.run cimport OUT_OF_MEMORY
from hal.core.schedule cimport finish, mark_running
from hal.core.waiting cimport set_current_call
from hal.runtime.signal_mask cimport adopt_signal_mask, current_signal_mask
from hal.runtime.trace cimport close_span, is_tracing, open_span, Span


@cython.final
@cython.no_gc
cdef class Call(Payload):
    """A function, its arguments, and the context of the thread that queued it."""

    cdef str describe(self):
        try:
            name = self.function.__qualname__
        except Exception:  # a __getattr__ may raise anything
            name = None
        return f"call {name if isinstance(name, str) else type(self.function).__name__}"


cdef Call new_call(object function, tuple arguments):
    if not callable(function):
        raise TypeError(f"fn must be callable, not {type(function).__name__}")
    cdef Call call = Call.__new__(Call)
    call.function, call.arguments, call.outcome = function, arguments, [None]
    call.context, call.signal_mask = PyContext_CopyCurrent(), current_signal_mask()
    return call


cdef inline Node* node_of(Chore* chore) noexcept:
    return <Node*>(<char*>chore - <size_t>&(<Node*>NULL).chore)


cdef int invoke(Node* node, Call call) except -1:
    cdef Span span
    cdef bytes name = to_c_text(call.describe()) if is_tracing() else None
    if name is not None:
        open_span(&span, name)
    adopt_signal_mask(call.signal_mask)
    set_current_call(node)
    try:
        call.outcome[0] = call.context.run(call.function, *call.arguments)
    finally:
        set_current_call(NULL)
        if name is not None:
            close_span(&span, 0)
    return 0


cdef void run_call(Chore* chore) noexcept:
    cdef Node* node = node_of(chore)
    cdef Call call = <Call>node.payload
    cdef bint failed = True
    mark_running(node)
    try:
        invoke(node, call)
        failed = False
    except BaseException as error:
        node.fault_kind, node.why = OUT_OF_MEMORY, "no memory to say what the call raised"
        file_report(node, call.describe(), error)  # which takes the place of that
    finally:
        call = None  # so that a waiter's retiring it drops the arguments
        finish(node, failed)


cdef void release_call(Chore* chore) noexcept:
    release_node(node_of(chore))
