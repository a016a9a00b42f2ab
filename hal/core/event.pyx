"""Event: the progress and outcome of one submission."""
cimport cython
from libc.stdint cimport INT64_MAX

from hal.core.checks cimport to_deadline
from hal.core.gated_calls cimport new_gate
from hal.core.graph cimport (
    COMPLETE, failure_of, hold_node, is_settled, Line, lock_of, new_line, new_node, release_line,
    STARTED, SUBMITTED, USER_SIGNAL,
)
from hal.core.listeners cimport listen, run_listener, stop_listening
from hal.core.reports cimport collect_error, file_report, to_exception
from hal.core.retirement cimport retire, retire_line
from hal.core.run cimport NEVER_SIGNALLED
from hal.core.schedule cimport finish, link
from hal.core.waiting cimport wait_for_node
from hal.native.sync cimport load_seq, store_seq
from hal.runtime.lock cimport lock, unlock

from functools import partial
from importlib import import_module
from weakref import ref

from hal.core.errors import FailedPreconditionError
from hal.core.flags import EventStatus
from hal.core.statistics import Profile

cdef tuple STATUSES = tuple(EventStatus)


cdef class Event(Handle):
    """The progress and outcome of one submission. It can be awaited.

    Dropping an event does not cancel its work.
    """

    def __init__(self):
        raise TypeError("events come from a Queue, or from Device.user_event")

    def __repr__(self):
        return f"<hal.{type(self).__name__} {self.status.name}>"

    @property
    def status(self):
        """How far the work has come."""
        return STATUSES[status_of(self.node)]

    @property
    def profile(self):
        """When the work was queued, submitted, started and ended, if its queue is profiling."""
        if self.node == NULL or not self.node.line.profiled:
            raise FailedPreconditionError("only a queue made with profile=True keeps times")
        if not self.done():
            raise FailedPreconditionError("the work has not ended: wait for it first")
        return Profile(*self.node.times)

    def done(self):
        """Return whether the work has completed or failed, without blocking."""
        return status_of(self.node) >= COMPLETE

    def wait(self, timeout=None):
        """Block until the work has ended. Raise ExecutionError if it failed."""
        if self.node != NULL or timeout is not None:
            error = self.exception(timeout)
            if error is not None:
                raise error

    def result(self, timeout=None):
        """Wait, and return what a queued `call` or `apply` returned; None for other work."""
        self.wait(timeout)
        return None if self.outcome is None else self.outcome[0]

    def exception(self, timeout=None):
        """Block until the work has ended, and return its ExecutionError or None."""
        deadline = INT64_MAX if timeout is None else to_deadline(timeout)
        if self.node == NULL:
            return None
        if not wait_for_node(self.node, deadline):
            raise TimeoutError(f"the work is still {self.status.name} after {timeout} s")
        return error_of(self.node)

    def add_done_callback(self, fn):
        """Call `fn(event)` once the work has ended: at once if it has, else on another thread."""
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {type(fn).__name__}")
        # A weak reference, so that a user event that nobody else holds still counts as dropped.
        callback = partial(call_back, fn, ref(self), copy_of(self))
        if self.node == NULL or not listen(self.node, callback, &self.node.line.callbacks):
            run_listener(callback)

    def __await__(self):
        if not self.done():
            loop = import_module("asyncio").get_running_loop()
            future = loop.create_future()
            waker = partial(wake_loop, loop, future)
            if listen(self.node, waker, NULL):
                try:
                    yield from future.__await__()
                finally:
                    stop_listening(self.node, waker)
        return self.result()


@cython.final
cdef class UserEvent(Event):
    """An event that the host ends. Dropping it before that fails whatever waits for it."""

    def complete(self):
        """Let whatever waits for this event go on."""
        release_calls(self)
        if self.node == NULL or not finish(self.node, False):
            raise FailedPreconditionError(f"the event is {self.status.name} already")

    def fail(self, exc):
        """Fail whatever waits for this event, with `exc` as the cause."""
        cause = to_exception(exc)
        release_calls(self)
        if not self.done():
            file_report(self.node, "a user event", cause)
        if self.node == NULL or not finish(self.node, True):
            raise FailedPreconditionError(f"the event is {self.status.name} already")


cdef int release_calls(UserEvent event) except -1:
    return 0 if event.gated_calls is None else event.gated_calls.release(1)


# Not UserEvent's own destructor, during which a callback on another thread could still reach the
# event through a weak reference.
@cython.final
cdef class Promise(Handle):
    """Fails a user event that is dropped before it has ended."""

    def __dealloc__(self):
        if self.node != NULL and not is_settled(self.node):
            self.node.fault_kind = NEVER_SIGNALLED
            self.node.why = "it waits for a user event that was dropped"
            finish(self.node, True)


cdef int status_of(Node* node) noexcept:
    cdef int status = COMPLETE if node == NULL else load_seq(&node.status)
    if status < COMPLETE:  # its semaphores may have been signalled a moment ago
        lock(lock_of(node.line))
        status = load_seq(&node.status)
        unlock(lock_of(node.line))
    return status


cdef Event new_event():
    return Event.__new__(Event)


cdef Event copy_of(Event event):
    cdef Event copy = new_event()
    copy.node, copy.outcome = hold_node(event.node), event.outcome
    return copy


cdef UserEvent new_user_event():
    cdef UserEvent event = UserEvent.__new__(UserEvent)
    event.promise = Promise.__new__(Promise)
    event.gated_calls = GatedCalls.__new__(GatedCalls)
    event.gate = new_gate(event.gated_calls, 1)
    cdef Line* line = new_line(NULL)
    try:
        event.node = new_node(line, USER_SIGNAL, 0, 0)
    finally:
        release_line(line)
    link(event.node)  # no other thread can see the line yet
    event.node.phase = STARTED
    store_seq(&event.node.status, SUBMITTED)
    event.promise.node = hold_node(event.node)
    return event


cdef object error_of(Node* node):
    error = collect_error(failure_of(node)) if node.failed else None
    retire(node)
    retire_line(node.line)
    return error


def call_back(fn, original, copy):
    fn(original() or copy)


def wake_loop(loop, future):
    try:
        loop.call_soon_threadsafe(resolve_future, future)
    except RuntimeError:
        if not loop.is_closed():
            raise


def resolve_future(future):
    if not future.done():
        future.set_result(None)
