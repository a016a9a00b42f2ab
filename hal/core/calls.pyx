"""Python functions that run in queue order, on a service thread."""
cimport cython
from cpython.contextvars cimport PyContext_CopyCurrent

from hal.core.gated_calls cimport Closure, Gate, GatedCalls
from hal.core.graph cimport Node, release_node
from hal.core.payload cimport to_c_text
from hal.core.reports cimport file_report
from hal.core.run cimport OUT_OF_MEMORY
from hal.core.schedule cimport finish, mark_running
from hal.core.waiting cimport set_current_call
from hal.native.float_mode cimport swap_float_mode
from hal.native.sync cimport store_seq
from hal.runtime.service cimport cancel_reservation, reserve_thread
from hal.runtime.signal_mask cimport adopt_signal_mask, current_signal_mask
from hal.runtime.trace cimport close_span, is_tracing, open_span, Span

from weakref import ref

from hal.core.errors import FailedPreconditionError, ResourceExhaustedError


@cython.final
@cython.no_gc
cdef class Call(Payload):
    """One queued call."""

    def __dealloc__(self):
        cdef Closure closure
        cancel_reservation(self.reservation)
        if self.weak_closure is not None:  # the gate of a cancelled call may stay shut for long
            closure = self.weak_closure()
            if closure is not None:
                closure.function = closure.arguments = closure.context = None

    cdef str describe(self):
        cdef Closure closure = closure_of(self)
        if closure is None:
            return "call"
        try:
            name = closure.function.__qualname__
        except Exception:  # a __getattr__ may raise anything
            name = None
        return f"call {name if isinstance(name, str) else type(closure.function).__name__}"


cdef Closure closure_of(Call call):
    return call.holder.get() or call.weak_closure()


cdef Call new_call(object function, tuple arguments):
    if not callable(function):
        raise TypeError(f"fn must be callable, not {type(function).__name__}")
    cdef Closure closure = Closure.__new__(Closure)
    closure.function, closure.arguments = function, arguments
    closure.context = PyContext_CopyCurrent()
    cdef Call call = Call.__new__(Call)
    call.holder = Holder.__new__(Holder)
    call.holder.closure, call.outcome, call.signal_mask = closure, [None], current_signal_mask()
    call.reservation = reserve_thread()
    if not call.reservation:
        raise ResourceExhaustedError("the system refuses to start a thread for a queued call")
    return call


cdef int hold_behind(Call call, list gates) except -1:
    cdef Closure closure = call.holder.closure
    cdef GatedCalls calls
    cdef Gate gate
    call.weak_closure, call.holder.closure = ref(closure), None
    store_seq(&call.holder.shut_gates, 1)  # so that no gate is the last until all have been asked
    for gate in gates:
        calls = gate.calls()
        if calls is not None:
            calls.hold(call.holder, closure, gate.value)
    return call.holder.open_gate(closure)


cdef inline Node* node_of(Chore* chore) noexcept:
    return <Node*>(<char*>chore - <size_t>&(<Node*>NULL).chore)


cdef int invoke(Node* node, Call call) except -1:
    cdef Span span
    cdef Closure closure = closure_of(call)
    if closure is None:
        raise FailedPreconditionError("it was queued behind a gate that was dropped")
    cdef bytes name = to_c_text(call.describe()) if is_tracing() else None
    if name is not None:
        open_span(&span, name)
    adopt_signal_mask(call.signal_mask)
    swap_float_mode(node.float_mode)
    set_current_call(node)
    try:
        call.outcome[0] = closure.context.run(closure.function, *closure.arguments)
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
