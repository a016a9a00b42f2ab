# What a back end is given to execute, and how it reports back.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport Command
from hal.core.plan cimport Plan
from hal.native.kernel cimport MESSAGE_SIZE
from hal.native.sync cimport Atomic, load_relaxed
from hal.runtime.context cimport Context
from hal.runtime.lock cimport Lock


cdef enum FaultKind:
    NO_FAULT
    BAD_INDEX      # becomes an OutOfRangeError
    OUT_OF_MEMORY  # a ResourceExhaustedError
    BAD_NUMBER     # a FloatingPointError
    FAILED         # an ExecutionError: a kernel's own failure, or a lost device
    BAD_SIGNAL     # an InvalidArgumentError
    NEVER_SIGNALLED  # a FailedPreconditionError, as are the next two
    CANCELLED
    MEMORY_MOVED
    RAISED         # the exception in `raised`


cdef struct Fault:
    FaultKind kind
    int64_t number  # of the command in its recording
    const Command* command  # NULL if the work failed before or after its commands
    PyObject* raised  # owned; may be NULL
    char message[MESSAGE_SIZE]


# Memory that another library may move under queued work. It has not while `current` holds
# `expected`. That library writes `current` without atomics, so it is read relaxed.
cdef struct WatchedAddress:
    const Atomic* current
    int64_t expected


# Commands with one set of bindings.
cdef struct Pass:
    const Command* commands
    int64_t count
    const Plan* plan  # NULL: run them one by one. Never NULL if they use temporaries
    const uint64_t* slots  # the address bound to each slot; 0 for a temporary
    int64_t slot_count
    void* lowered  # set by Backend.lower
    const int64_t* numbers  # what messages call each command; NULL for its index


# Something for Python to say once the run is over, such as a floating-point warning.
cdef struct Remark:
    Remark* next
    PyObject* reporter  # called with `flags`; kept alive with the command
    int flags
    PyObject* raised  # with no reporter: an exception to drop


cdef struct Run:
    Context context
    const char* label  # names it in a trace; or NULL
    const Pass* passes
    int64_t pass_count
    int64_t total  # pass k % pass_count runs for each k below it, one after another
    # The lowest index that failed, else INT64_MAX. Commands before it still run, commands after it
    # and later passes do not start. Relaxed: `lock` guards what follows.
    Atomic failed_at
    Lock lock
    Fault fault
    Remark* remarks

cdef extern from "stdint.h":
    const int64_t INT64_MAX


cdef inline bint has_failed(const Run* run) noexcept nogil:
    return load_relaxed(&run.failed_at) != INT64_MAX


cdef void open_run(Run* run, const Pass* passes, int64_t pass_count, int64_t total) noexcept nogil
# Any thread may call these. `command` points into `current.commands`. They return 1.
cdef int fail_command(Run* run, const Pass* current, const Command* command, FaultKind kind,
                      const char* message) noexcept nogil
cdef int fail_with_raised(Run* run, const Pass* current, const Command* command,
                          PyObject* raised) noexcept nogil  # takes its reference

# With the GIL, once the run is over and while its commands are alive.
cdef object take_fault(Run* run)  # the exception that the fault stands for, or None
cdef str describe_fault(Run* run)  # names the command
cdef list take_remarks(Run* run)  # as (reporter, flags)
cdef int deliver_remarks(Run* run) except -1
cdef object execution_error(str what, object cause)
