from cpython.object cimport PyObject

from hal.core.command cimport Command
from hal.core.draft cimport Draft
from hal.core.program cimport Program
from hal.core.run cimport Pass, Run
from hal.runtime.pool cimport Pool
from hal.runtime.trace cimport close_span, is_tracing, open_span, Span


# Runs all of `run` and returns when it is over, reporting through fail_command. Many threads call
# it at once, without the GIL unless the host runs something brief.
ctypedef void (*Execute)(void* state, Run* run) noexcept nogil


# What core needs of a device.
cdef class Backend:
    cdef Pool* pool  # its threads call `execute` for queued work
    cdef bint shares_pool  # with `host`, which outlives it
    cdef Execute execute
    cdef void* state
    cdef bint is_host  # it works on host addresses in place
    cdef bint closed
    cdef object __weakref__

    cdef int start(self, Execute execute, void* state, int threads) except -1
    cdef int start_as_host(self) except -1
    cdef int require_open(self) except -1
    # The next two are called only where is_host is false.
    # Refuses a command that this device cannot run, when it is recorded, queued or run.
    cdef int admit(self, const Command* command) except -1
    # Sets `lowered` before each run, and returns what must live until the run is over.
    # `program` is None for a lone command, whose Pass holds until then too.
    cdef object lower(self, Program program, Pass* current)


# Runs what is called for now on plain arrays. It is set once, at import, and is never closed.
cdef Backend host

cdef int require_operands_on(Backend device, const Draft* draft) except -1


cdef inline int accept(Backend device, const Draft* draft) except -1:
    """Refuse a command that `device` cannot run."""
    if draft.off_host:
        require_operands_on(device, draft)
    return 0 if device.is_host else device.admit(&draft.command)


cdef inline void execute_run(Execute execute, void* state, Run* run) noexcept nogil:
    cdef Span span
    if run.label == NULL or not is_tracing():
        execute(state, run)
        return
    open_span(&span, run.label)
    execute(state, run)
    close_span(&span, 0)
