from libc.stdint cimport int64_t

from hal.core.command cimport Command


# Commands [first, first + count): one command, or a chain that runs tile by tile.
cdef struct Step:
    int64_t first
    int64_t count


# The steps of one level are independent, and each level follows the one before it.
cdef struct Plan:
    int64_t level_count
    int64_t* level_starts  # level_count + 1 indices into `steps`
    Step* steps


# Owns a Plan, which any number of runs may read at once.
cdef class Planned:
    cdef Plan plan


# `slots` lists the Slot of each index; distinct slots are taken not to overlap anything.
# With `tiled`, as for the host, it forms chains.
cdef Planned make_plan(const Command* commands, int64_t count, list slots, bint tiled)
