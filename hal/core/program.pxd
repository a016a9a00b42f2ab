cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport Command
from hal.core.draft cimport Draft
from hal.core.footprint cimport Footprint
from hal.core.memory cimport BufferView, Slot
from hal.core.plan cimport Planned


cdef struct ArenaBlock:
    ArenaBlock* previous
    int64_t capacity


# One recording: its commands and all that they need. Its critical section guards it until it is
# sealed; after that only the caches at the end change.
@cython.final
cdef class Program:
    cdef Command* commands
    cdef int64_t count
    cdef int64_t capacity
    cdef ArenaBlock* arena  # the details
    cdef int64_t arena_used
    cdef dict kept  # by id
    cdef PyObject* recently_kept[16]  # borrowed from `kept`; spares most look-ups
    cdef list revocables
    cdef list slots
    cdef dict named_slots
    cdef object identity
    cdef set signalled  # the command events that are set at this point of the recording
    cdef int64_t cost
    cdef bint has_kernels
    cdef bint has_temporaries
    cdef bint sealed
    # If commands were added to those that the user recorded: for each, the number of the user's.
    cdef cnp.ndarray numbers

    cdef int64_t runs
    cdef Planned planned
    cdef Footprint known_footprint
    cdef dict restrided  # rewritten programs, by the layouts of their bindings
    cdef object lowered  # the back end's, to use as it likes

    cdef int record(self, Draft* draft) except -1
    cdef int keep_alive(self, object operand) except -1
    cdef void* copy_detail(self, const Command* command) except NULL
    cdef int append(self, const Command* command) except -1
    # Keeps `source` alive, and stores a new temporary at addresses[k] if its slot k is one.
    cdef int inherit(self, Program source, uint64_t* addresses) except -1
    # After that, appends its commands, with its slot k at addresses[k].
    cdef int extend(self, Program source, const uint64_t* addresses) except -1
    # Adds a slot, or with a name of None a temporary.
    cdef BufferView add_slot(self, object name, tuple shape, object dtype)
    cdef int seal(self, bint for_host) except -1
    # The plan for one more run; None where running one by one is cheaper than making it.
    cdef Planned plan_for_run(self, bint for_host)
    cdef Planned plan(self, bint tiled)
    cdef Footprint footprint(self)


cdef uint64_t* new_addresses(Program program) except NULL  # a 0 for each slot, from PyMem_Calloc
cdef int require_same_slot(Slot slot, tuple shape, cnp.dtype dtype) except -1
