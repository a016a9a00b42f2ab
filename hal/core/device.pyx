"""Device: where allocators, command buffers, queues and executables come from."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals

from hal.core.closing cimport drain, require_outside_calls_of
from hal.core.command_buffer cimport new_command_buffer
from hal.core.event cimport new_user_event
from hal.core.ledger cimport Ledger, ledgers
from hal.core.queue cimport new_queue
from hal.core.semaphore cimport new_semaphore
from hal.runtime.pool cimport Pool, pool_stop
from hal.runtime.tuning cimport POLL_NANOSECONDS

from hal.core.executable import load_executable
from hal.core.flags import CommandBufferMode, CommandCategory, QueueMode


cdef class Device(Backend):
    """Something that runs commands. Get one from `hal.device`."""

    def __init__(self):
        raise TypeError("devices come from hal.device() and hal.HostDevice()")

    def __repr__(self):
        return f"<hal.{type(self).__name__} {self.name!r}>"

    def __enter__(self):
        self.require_open()
        return self

    def __exit__(self, kind, error, traceback):
        self.close()

    @cython.binding(True)
    def command_buffer(self, mode=CommandBufferMode.REUSABLE, categories=CommandCategory.ALL, *,
                       label=None):
        """Return an empty command buffer. `label` names it in graphs and messages."""
        return new_command_buffer(self, mode, categories, label)

    @cython.binding(True)
    def queue(self, mode=QueueMode.IN_ORDER, bint profile=False, *, label=None):
        """Return a new queue. With `profile`, its events keep their times."""
        return new_queue(self, mode, profile, label)

    def semaphore(self, initial=0):
        """Return a timeline semaphore, for the queues of any device."""
        self.require_open()
        return new_semaphore(initial)

    def user_event(self):
        """Return an event for the host to complete or fail."""
        self.require_open()
        return new_user_event()

    def load_executable(self, source, *, specialization=None, tag=None, **options):
        """Return the Executable for `source`. The same source and specialization load once."""
        return load_executable(self, source, specialization=specialization, tag=tag, **options)

    def close(self):
        """Finish the work that can run, cancel the work that never can, and take no more."""
        if self.pool == NULL:
            return
        require_outside_calls_of(ledgers_of(self))
        self.closed = True
        drain(ledgers_of(self), "its device was closed first")  # Ctrl-C leaves the rest to a retry
        if not self.shares_pool:
            stop_threads(self.pool)
        with cython.critical_section(self):
            if self.was_shut_down:
                return
            self.was_shut_down = True
        self.shut_down()

    cdef int shut_down(self) except -1:
        return 0


cdef int stop_threads(Pool* pool) except -1:
    """They may be in the middle of another thread's long run."""
    cdef bint have_ended = False
    while not have_ended:
        with nogil:
            have_ended = pool_stop(pool, POLL_NANOSECONDS)
        PyErr_CheckSignals()
    return 0


cdef list ledgers_of(Device device):
    return [ledger for ledger in list(ledgers.values()) if (<Ledger>ledger).device is device]
