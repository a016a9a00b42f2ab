cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from hal.core.backend cimport Backend
from hal.core.command cimport Command
from hal.core.draft cimport Draft
from hal.core.payload cimport Payload
from hal.core.plan cimport Planned
from hal.core.program cimport Program
from hal.core.run cimport Pass, Run, WatchedAddress
from hal.runtime.tuning cimport COMMAND_COST


# All that one run or submission executes, checked and kept alive.
@cython.final
cdef class Batch(Payload):
    cdef Pass* passes
    cdef int64_t pass_count
    cdef int64_t total
    cdef int64_t cost  # INT64_MAX if it is not known
    cdef Pass only  # `passes` points here if there is one
    cdef Command lone  # with a detail of its own
    cdef list parts  # the Program or Bound of each pass; None for a lone command
    cdef list kept
    cdef object first_kept  # these two spare most lone commands the list
    cdef object last_kept
    cdef bytes label
    cdef list revocables  # or None
    cdef WatchedAddress* watched  # set by pin_revocables
    cdef int64_t watched_count

    cdef void open(self, Run* run) noexcept


cdef Batch batch_of_programs(Backend device, list programs, object bindings, int64_t repeat)
cdef Batch batch_of_draft(Backend device, Draft* draft)
cdef int require_unmapped(Batch batch) except -1
# Tells the Revocables that it writes that it is about to.
cdef int begin_writes(Batch batch) except -1
cdef int pin_revocables(Batch batch) except -1  # before it is queued


cdef inline Pass pass_of(Program program, bint for_host) except *:
    """One more run of a program, as yet without bindings."""
    cdef Planned planned = program.plan_for_run(for_host)
    cdef Pass made = Pass(program.commands, program.count, NULL, NULL, 0, NULL, NULL)
    if program.numbers is not None:
        made.numbers = <int64_t*>program.numbers.data
    if planned is not None:
        made.plan = &planned.plan  # the program keeps it
    return made


cdef inline int64_t cost_of(Program program) noexcept:
    return INT64_MAX if program.has_kernels else program.cost


cdef inline int64_t cost_of_repeats(int64_t cost, int64_t count) noexcept:
    cdef double total = (<double>cost + COMMAND_COST) * count
    return <int64_t>total if total < 1e18 else INT64_MAX
