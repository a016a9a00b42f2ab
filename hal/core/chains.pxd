cimport cython
from libc.stdint cimport int64_t

from hal.core.command cimport Command
from hal.core.plan cimport Chain, Link
from hal.core.temporaries cimport Temporaries
from hal.core.walk cimport Walk


cdef enum:
    # These bound the time of one tile, and the time to plan one command.
    MOST_LINKS = 4096
    MOST_STREAMS = 96
    MOST_HOISTED = 256


# Items that a chain reads or writes, other than the temporaries that it makes.
cdef struct Stream:
    Walk walk
    bint written
    int only_link  # the one link that touches it, once; else -1


# Finds the chains among some commands, one at a time.
@cython.final
cdef class Chainer:
    cdef const Command* commands
    cdef int64_t count
    cdef Temporaries temporaries
    cdef int64_t next_apply  # none lies between the command last looked at and this one

    # The chain that gather() found.
    cdef int64_t first
    cdef int64_t items
    cdef int link_count
    cdef Link links[MOST_LINKS]
    # Smaller commands among the links that only make temporaries. They run before the chain.
    cdef int hoisted_count
    cdef const Command* hoisted[MOST_HOISTED]
    cdef int stream_count
    cdef Stream streams[MOST_STREAMS]

    # Returns the index after the chain that starts at `first`, or `first` if none does. Each call
    # must start later than the one before.
    cdef int64_t gather(self, int64_t first) noexcept
    # Returns that chain in one block from malloc, and houses its temporaries.
    cdef Chain* build(self) except NULL


cdef Chainer new_chainer(const Command* commands, int64_t count, Temporaries temporaries)
