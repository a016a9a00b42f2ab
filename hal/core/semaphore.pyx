"""Timeline semaphores, and points on them."""
cimport cython

from hal.core.agenda cimport Agenda, empty_agenda
from hal.core.checks cimport to_deadline, to_size
from hal.core.event cimport new_user_event, UserEvent
from hal.core.goal cimport Goal
from hal.core.graph cimport Node, release_node
from hal.core.reports cimport collect_error, file_report, signal_error, to_exception
from hal.core.schedule cimport carry_out, finish
from hal.core.timeline cimport fail_timeline, new_timeline, raise_timeline, release_timeline
from hal.core.waiting cimport wait_for_any
from hal.native.sync cimport load_seq


@cython.final
cdef class Semaphore:
    """A value that only rises, for work and threads to wait on. Get one from `Device.semaphore`.

    Once nothing holds it and no queued work is to signal it, whatever still waits for it fails.
    """

    def __cinit__(self, key=None, int64_t initial=0):
        if key is not Timepoint:
            raise TypeError("semaphores come from Device.semaphore")
        self.timeline = new_timeline(initial)
        self.gated_calls = GatedCalls.__new__(GatedCalls)
        self.gated_calls.released_through = initial

    def __dealloc__(self):
        cdef Agenda agenda = empty_agenda()
        if self.timeline != NULL:
            release_node(release_timeline(self.timeline, &agenda))
            carry_out(&agenda)

    def __repr__(self):
        failed = ", failed" if load_seq(&self.timeline.failure) else ""
        return f"<hal.Semaphore at {self.value}{failed}>"

    @property
    def value(self):
        """The highest value signalled so far."""
        return load_seq(&self.timeline.value)

    def at(self, value):
        """Return the timepoint `value`, for `wait=`, `signal=`, `wait_all` and `wait_any`."""
        cdef Timepoint point = Timepoint.__new__(Timepoint, self)
        point.value = to_size(value, "value")
        return point

    def signal(self, value):
        """Raise the value, which must be above the current one."""
        cdef int64_t number = to_size(value, "value")
        cdef Agenda agenda = empty_agenda()
        if load_seq(&self.timeline.failure):
            raise collect_error(<Node*>load_seq(&self.timeline.failure))
        self.gated_calls.release(number)
        if not raise_timeline(self.timeline, number, &agenda):
            raise signal_error(number, self.value)
        carry_out(&agenda)

    def wait(self, value, timeout=None):
        """Block until the value is at least `value`. Raise ExecutionError if it fails first."""
        cdef Goal goal = Goal(NULL, self.timeline, to_size(value, "value"))
        if wait_for_any(&goal, 1, to_deadline(timeout)) != 0:
            raise TimeoutError(f"the semaphore is at {self.value}, not {value}, after {timeout} s")
        error = error_at(self.timeline, goal.value)
        if error is not None:
            raise error

    def fail(self, exc):
        """Fail every wait for a value not yet reached, now and later. The first failure sticks."""
        cdef Agenda agenda = empty_agenda()
        cause = to_exception(exc)
        cdef UserEvent origin = new_user_event()
        file_report(origin.node, "a semaphore", cause)
        finish(origin.node, True)
        fail_timeline(self.timeline, origin.node, &agenda)
        carry_out(&agenda)


@cython.final
@cython.freelist(8)
cdef class Timepoint:
    """A value of a semaphore. Get one from `Semaphore.at`."""

    def __cinit__(self, Semaphore semaphore):
        self.semaphore = semaphore

    def __init__(self, *args):
        raise TypeError("timepoints come from Semaphore.at")

    def __repr__(self):
        return f"<hal.Timepoint {self.value} of {self.semaphore!r}>"


cdef Semaphore new_semaphore(object initial):
    return Semaphore.__new__(Semaphore, Timepoint, to_size(initial, "initial"))


cdef object error_at(Timeline* timeline, int64_t value):
    if load_seq(&timeline.value) >= value:
        return None
    return collect_error(<Node*>load_seq(&timeline.failure))
