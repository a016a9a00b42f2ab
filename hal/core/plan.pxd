from libc.stdint cimport int64_t, uint64_t

from hal.core.command cimport Command
from hal.runtime.pool cimport Meter


cdef enum:
    HOME_ALIGNMENT = 64


cdef struct Link:
    const Command* command
    bint may_stream  # nothing else in the chain touches its last output, which is dense


# Dense items in memory that a chain touches, which can be fetched ahead of their tile.
cdef struct Feed:
    uint64_t address
    int64_t itemsize
    bint may_stream  # in which case it need not be fetched


# Elementwise commands of one item count, which run tile by tile.
cdef struct Chain:
    int64_t items
    int64_t tile  # the most items in a tile
    int64_t scratch_size  # bytes that each thread needs for the temporaries of one tile
    bint bounded  # one tile never takes long
    Meter meter  # of one tile
    int64_t link_count
    Link* links
    int feed_count
    Feed* feeds


# Without `tiled`, always one command. Barriers and commands with nothing to do are in no step.
cdef struct Step:
    int64_t first
    int64_t count  # commands [first, first + count) run in order, unless `chain` is set
    int64_t cost
    int64_t merged  # if not 0, the commands amount to the first of them with this length
    Chain* chain  # owned


# How the host runs a level.
cdef struct Level:
    bint serial  # its steps may depend on each other, and run in order
    bint has_kernels  # so `cost` is only a guess
    int64_t cost
    int64_t largest  # the cost of its dearest step
    Meter meter  # of one step


# Where a temporary lives: at `offset` in the block of a run, or in the scratch of a tile.
cdef struct Home:
    int64_t slot
    int64_t offset
    bint in_tile


# Each level follows the one before it. Without `tiled`, the steps of a level are independent and
# in recorded order, and the fields after `steps` are unused.
cdef struct Plan:
    int64_t level_count
    int64_t* level_starts  # level_count + 1 indices into `steps`
    Step* steps
    Level* levels
    int64_t home_count
    Home* homes
    int64_t block_size  # bytes that each run needs for temporaries


# Owns a Plan, which any number of runs may read at once.
cdef class Planned:
    cdef Plan plan
    cdef int64_t step_count
